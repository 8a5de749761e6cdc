/* Another Vulkan device on vonnx's GPU, which makes frames and takes back the model's results. */

#define _POSIX_C_SOURCE 200809L
#include <unistd.h>

#include "../c_api/check.h"

/* A frame and its result are ROWS x 4 floats, one after the other in the shared memory. */
enum { ROWS = 1024, FRAME_BYTES = ROWS * 4 * sizeof(float), SHARED_BYTES = 65536, FRAMES = 4 };

/* Has the model turn the frame into its result between the values `ready` and `ready + 1` of the semaphore. */
typedef void Process(uint64_t ready);

void open_renderer(void);
/* Each of these replaces what the renderer shares. */
int export_memory(void);
int export_semaphore(void);
void import_memory(const vonnx_shared_memory *memory);
void import_semaphore(int descriptor);
/* Sends FRAMES frames through `process`, and checks the results. Unless it `may_wait`, it must return for all but the
 * first while the renderer is still held up. */
void render(Process *process, int may_wait);
void close_renderer(void);

/* As the model in test_sharing.py has it. */
static inline int is_result(const float *frame, const float *result) {
    for (int i = 0; i < ROWS * 4; i++) {
        const float *row = frame + i / 4 * 4;
        if (result[i] != 2 * (row[0] + row[1] + row[2] + row[3]) + 4 * (float)(i % 4)) return 0;
    }
    return 1;
}
