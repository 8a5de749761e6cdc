/* Exercises every function of the C API. Its arguments are two models that test_c_api.py writes, and a folder. */

#include "check.h"

int main(int count, char **arguments) {
    CHECK(count == 4);
    test_sessions(arguments[1]);
    Application application = open_application();
    test_buffers(&application, arguments[1]);
    test_operators(&application, arguments[2]);
    test_generation(&application, arguments[3]);
    close_application(&application);

    SIZED(vonnx_memory_stats, stats);
    OK(vonnx_get_memory_stats(&stats));
    CHECK(stats.in_use == 0 && stats.reserved == 0);
    printf("vonnx %s passed\n", vonnx_version());
    return 0;
}
