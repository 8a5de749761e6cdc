// Runs a BERT-like encoder on the package's library, and prints the first token's hidden state.
//
//   app ONNXRUNTIME MODEL OPTION VALUE TOKEN_ID...
//
// It makes the calls of ONNX Runtime's C API that Microsoft.ML.OnnxRuntime wraps, so that it needs no public feed.
using System.Runtime.InteropServices;
using Vonnx.OnnxRuntime.EP.Vulkan;

unsafe class Program
{
    // Places in OrtApi, which only ever grows at its end.
    const int GetErrorMessage = 2, CreateEnv = 3, CreateSession = 7, Run = 9, CreateSessionOptions = 10,
        CreateTensorWithData = 49, GetTensorMutableData = 51, CreateCpuMemoryInfo = 69, ReleaseEnv = 92,
        ReleaseSession = 95, ReleaseValue = 96, ReleaseSessionOptions = 100, AddSessionConfigEntry = 130,
        RegisterLibrary = 301, UnregisterLibrary = 302, GetEpDevices = 303, AppendProvider = 304, EpName = 312;
    const int ApiVersion = 25, Warning = 2, Int64 = 7, HiddenSize = 384;

    static nint* api;

    // Every argument is an integer or a pointer, and a C function ignores those beyond its own.
    static nint Call(int place, params nint[] given)
    {
        nint[] a = [.. given, .. new nint[8]];
        var function = (delegate* unmanaged<nint, nint, nint, nint, nint, nint, nint, nint, nint>)api[place];
        return function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
    }

    static void Check(int place, params nint[] given)
    {
        nint status = Call(place, given);
        if (status != 0) throw new Exception(Marshal.PtrToStringUTF8(Call(GetErrorMessage, status)));
    }

    static nint Create(int place, params nint[] given)
    {
        nint made = 0;
        Check(place, [.. given, (nint)(&made)]);
        return made;
    }

    static nint Text(string text) => Marshal.StringToCoTaskMemUTF8(text);

    static nint List<T>(params T[] items) => GCHandle.Alloc(items, GCHandleType.Pinned).AddrOfPinnedObject();

    static nint FindDevice(nint env)
    {
        nint* devices;
        nint count;
        Check(GetEpDevices, env, (nint)(&devices), (nint)(&count));
        return new Span<nint>(devices, (int)count).ToArray()
            .First(device => VulkanEp.GetEpNames().Contains(Marshal.PtrToStringUTF8(Call(EpName, device))));
    }

    static void Encode(string runtime, string model, string option, string value, long[] ids)
    {
        var getBase = (delegate* unmanaged<nint*>)NativeLibrary.GetExport(NativeLibrary.Load(runtime), "OrtGetApiBase");
        api = ((delegate* unmanaged<uint, nint*>)getBase()[0])(ApiVersion);

        nint env = Create(CreateEnv, Warning, Text("app"));
        Check(RegisterLibrary, env, Text(VulkanEp.GetEpName()), Text(VulkanEp.GetLibraryPath()));
        nint options = Create(CreateSessionOptions);
        Check(AddSessionConfigEntry, options, Text("session.disable_cpu_ep_fallback"), Text("1"));
        Check(AppendProvider, options, env, List(FindDevice(env)), 1, List(Text(option)), List(Text(value)), 1);
        nint session = Create(CreateSession, env, Text(model), options);

        nint host = Create(CreateCpuMemoryInfo, 0, 0), shape = List<long>(1, ids.Length);
        nint Tensor(long[] data) => Create(CreateTensorWithData, host, List(data), 8 * data.Length, shape, 2, Int64);
        nint names = List(Text("input_ids"), Text("attention_mask"), Text("token_type_ids"));
        nint inputs = List(Tensor(ids), Tensor([.. ids.Select(_ => 1L)]), Tensor(new long[ids.Length]));
        nint output = Create(Run, session, 0, names, inputs, 3, List(Text("last_hidden_state")), 1);
        var hidden = new Span<float>((void*)Create(GetTensorMutableData, output), HiddenSize);
        foreach (float x in hidden) Console.WriteLine(x);

        Call(ReleaseValue, output);
        Call(ReleaseSession, session);
        Call(ReleaseSessionOptions, options);
        Check(UnregisterLibrary, env, Text(VulkanEp.GetEpName()));
        Call(ReleaseEnv, env);
    }

    static int Main(string[] args)
    {
        try
        {
            Encode(args[0], args[1], args[2], args[3], [.. args[4..].Select(long.Parse)]);
            return 0;
        }
        catch (Exception error)
        {
            Console.Error.WriteLine($"{error.GetType().Name}: {error.Message}");
            return 1;
        }
    }
}
