using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Runtime.InteropServices;

namespace Vonnx.OnnxRuntime.EP.Vulkan;

/// <summary>What ONNX Runtime needs to load vonnx, its execution provider for Vulkan.</summary>
public static class VulkanEp
{
    /// <summary>The name to register the library under, and the <c>EpName</c> of its devices.</summary>
    public static string GetEpName() => "VulkanExecutionProvider";

    /// <summary>The names of the library's providers, of which there is one.</summary>
    public static string[] GetEpNames() => [GetEpName()];

    /// <summary>The full path of the native library, for <c>OrtEnv.RegisterExecutionProviderLibrary</c>.</summary>
    /// <exception cref="PlatformNotSupportedException">This is not Windows or Linux, on x64 or ARM64.</exception>
    /// <exception cref="FileNotFoundException">The library was not deployed with the program.</exception>
    public static string GetLibraryPath()
    {
        bool windows = RuntimeInformation.IsOSPlatform(OSPlatform.Windows);
        var architecture = RuntimeInformation.ProcessArchitecture;
        if (!(windows || RuntimeInformation.IsOSPlatform(OSPlatform.Linux))
            || architecture is not (Architecture.X64 or Architecture.Arm64))
        {
            throw new PlatformNotSupportedException(
                "vonnx needs an X64 or Arm64 process on Windows or Linux, " +
                $"but this is an {architecture} process on {RuntimeInformation.OSDescription}.");
        }

        string runtime = (windows ? "win-" : "linux-") + (architecture == Architecture.X64 ? "x64" : "arm64");
        string file = windows ? "vonnx_ort.dll" : "libvonnx_ort.so";
        var paths = Folders(runtime).Select(folder => Path.GetFullPath(Path.Combine(folder, file))).Distinct();
        return paths.FirstOrDefault(File.Exists) ?? throw new FileNotFoundException(
            $"vonnx's library for {runtime} is missing. It is at none of: {string.Join(", ", paths)}", file);
    }

    private static IEnumerable<string> Folders(string runtime)
    {
        // A plugin of another program lies outside the base directory. In a single file, an assembly has no location.
        string assembly = typeof(VulkanEp).Assembly.Location;
        string home = assembly == "" ? AppContext.BaseDirectory : Path.GetDirectoryName(assembly);
        foreach (string root in new[] { home, AppContext.BaseDirectory })
        {
            // A portable build keeps the package's layout. A build for one platform flattens it.
            yield return Path.Combine(root, "runtimes", runtime, "native");
            yield return root;
        }

        // Only the host knows where it unpacked a single file's libraries, or that they are still in NuGet's cache.
        string known = AppDomain.CurrentDomain.GetData("NATIVE_DLL_SEARCH_DIRECTORIES") as string ?? "";
        foreach (string folder in known.Split([Path.PathSeparator], StringSplitOptions.RemoveEmptyEntries))
        {
            yield return folder;
        }
    }
}
