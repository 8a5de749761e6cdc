//! ONNX Runtime's C interface. Written by `generate_bindings.py` from headers (c) Microsoft, under the MIT licence.
#![allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals, clippy::all)]
use std::ffi;
#[cfg(windows)]
pub type OrtChar = u16;
#[cfg(not(windows))]
pub type OrtChar = ffi::c_char;
pub enum OrtResourceCount {}

pub const ORT_API_VERSION: u32 = 25;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED: ONNXTensorElementDataType = 0;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: ONNXTensorElementDataType = 1;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8: ONNXTensorElementDataType = 2;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8: ONNXTensorElementDataType = 3;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16: ONNXTensorElementDataType = 4;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16: ONNXTensorElementDataType = 5;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32: ONNXTensorElementDataType = 6;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64: ONNXTensorElementDataType = 7;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING: ONNXTensorElementDataType = 8;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL: ONNXTensorElementDataType = 9;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: ONNXTensorElementDataType = 10;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE: ONNXTensorElementDataType = 11;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32: ONNXTensorElementDataType = 12;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64: ONNXTensorElementDataType = 13;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX64: ONNXTensorElementDataType = 14;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX128: ONNXTensorElementDataType = 15;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16: ONNXTensorElementDataType = 16;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E4M3FN: ONNXTensorElementDataType = 17;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E4M3FNUZ: ONNXTensorElementDataType = 18;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2: ONNXTensorElementDataType = 19;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT8E5M2FNUZ: ONNXTensorElementDataType = 20;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT4: ONNXTensorElementDataType = 21;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4: ONNXTensorElementDataType = 22;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT4E2M1: ONNXTensorElementDataType = 23;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2: ONNXTensorElementDataType = 24;
pub const ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2: ONNXTensorElementDataType = 25;
pub type ONNXTensorElementDataType = ffi::c_uint;
pub const ONNX_TYPE_UNKNOWN: ONNXType = 0;
pub const ONNX_TYPE_TENSOR: ONNXType = 1;
pub const ONNX_TYPE_SEQUENCE: ONNXType = 2;
pub const ONNX_TYPE_MAP: ONNXType = 3;
pub const ONNX_TYPE_OPAQUE: ONNXType = 4;
pub const ONNX_TYPE_SPARSETENSOR: ONNXType = 5;
pub const ONNX_TYPE_OPTIONAL: ONNXType = 6;
pub type ONNXType = ffi::c_uint;
pub const ORT_LOGGING_LEVEL_VERBOSE: OrtLoggingLevel = 0;
pub const ORT_LOGGING_LEVEL_INFO: OrtLoggingLevel = 1;
pub const ORT_LOGGING_LEVEL_WARNING: OrtLoggingLevel = 2;
pub const ORT_LOGGING_LEVEL_ERROR: OrtLoggingLevel = 3;
pub const ORT_LOGGING_LEVEL_FATAL: OrtLoggingLevel = 4;
pub type OrtLoggingLevel = ffi::c_uint;
pub const ORT_OK: OrtErrorCode = 0;
pub const ORT_FAIL: OrtErrorCode = 1;
pub const ORT_INVALID_ARGUMENT: OrtErrorCode = 2;
pub const ORT_NO_SUCHFILE: OrtErrorCode = 3;
pub const ORT_NO_MODEL: OrtErrorCode = 4;
pub const ORT_ENGINE_ERROR: OrtErrorCode = 5;
pub const ORT_RUNTIME_EXCEPTION: OrtErrorCode = 6;
pub const ORT_INVALID_PROTOBUF: OrtErrorCode = 7;
pub const ORT_MODEL_LOADED: OrtErrorCode = 8;
pub const ORT_NOT_IMPLEMENTED: OrtErrorCode = 9;
pub const ORT_INVALID_GRAPH: OrtErrorCode = 10;
pub const ORT_EP_FAIL: OrtErrorCode = 11;
pub const ORT_MODEL_LOAD_CANCELED: OrtErrorCode = 12;
pub const ORT_MODEL_REQUIRES_COMPILATION: OrtErrorCode = 13;
pub const ORT_NOT_FOUND: OrtErrorCode = 14;
pub type OrtErrorCode = ffi::c_uint;
pub const ORT_OP_ATTR_UNDEFINED: OrtOpAttrType = 0;
pub const ORT_OP_ATTR_INT: OrtOpAttrType = 1;
pub const ORT_OP_ATTR_INTS: OrtOpAttrType = 2;
pub const ORT_OP_ATTR_FLOAT: OrtOpAttrType = 3;
pub const ORT_OP_ATTR_FLOATS: OrtOpAttrType = 4;
pub const ORT_OP_ATTR_STRING: OrtOpAttrType = 5;
pub const ORT_OP_ATTR_STRINGS: OrtOpAttrType = 6;
pub const ORT_OP_ATTR_GRAPH: OrtOpAttrType = 7;
pub const ORT_OP_ATTR_TENSOR: OrtOpAttrType = 8;
pub type OrtOpAttrType = ffi::c_uint;
#[repr(C)]
#[derive(Debug)]
pub struct OrtEnv {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtStatus {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtMemoryInfo {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtSession {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtValue {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtRunOptions {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtTypeInfo {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtTensorTypeAndShapeInfo {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtSequenceTypeInfo {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtOptionalTypeInfo {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtSessionOptions {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtCustomOpDomain {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtOpAttr {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtLogger {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtValueInfo {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtNode {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtGraph {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtHardwareDevice {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtEpDevice {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtKeyValuePairs {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtSyncStream {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtExternalInitializerInfo {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtDeviceEpIncompatibilityDetails {
    _unused: [u8; 0],
}
pub type OrtStatusPtr = *mut OrtStatus;
#[repr(C)]
#[derive(Default)]
pub struct OrtAllocator {
    pub version: u32,
    pub Alloc: Option<unsafe extern "C" fn(this_: *mut OrtAllocator, size: usize) -> *mut ffi::c_void>,
    pub Free: Option<unsafe extern "C" fn(this_: *mut OrtAllocator, p: *mut ffi::c_void)>,
    pub Info: Option<unsafe extern "C" fn(this_: *const OrtAllocator) -> *const OrtMemoryInfo>,
    pub Reserve: Option<unsafe extern "C" fn(this_: *mut OrtAllocator, size: usize) -> *mut ffi::c_void>,
    pub GetStats:
        Option<unsafe extern "C" fn(this_: *const OrtAllocator, out: *mut *mut OrtKeyValuePairs) -> OrtStatusPtr>,
    pub AllocOnStream: Option<
        unsafe extern "C" fn(this_: *mut OrtAllocator, size: usize, stream: *mut OrtSyncStream) -> *mut ffi::c_void,
    >,
    pub Shrink: Option<unsafe extern "C" fn(this_: *mut OrtAllocator) -> OrtStatusPtr>,
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtKernelInfo {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtKernelContext {
    _unused: [u8; 0],
}
pub const OrtInvalidAllocator: OrtAllocatorType = -1;
pub const OrtDeviceAllocator: OrtAllocatorType = 0;
pub const OrtArenaAllocator: OrtAllocatorType = 1;
pub const OrtReadOnlyAllocator: OrtAllocatorType = 2;
pub type OrtAllocatorType = ffi::c_int;
pub const OrtMemTypeCPUInput: OrtMemType = -2;
pub const OrtMemTypeCPUOutput: OrtMemType = -1;
pub const OrtMemTypeCPU: OrtMemType = -1;
pub const OrtMemTypeDefault: OrtMemType = 0;
pub type OrtMemType = ffi::c_int;
pub const OrtDeviceMemoryType_DEFAULT: OrtDeviceMemoryType = 0;
pub const OrtDeviceMemoryType_HOST_ACCESSIBLE: OrtDeviceMemoryType = 5;
pub type OrtDeviceMemoryType = ffi::c_uint;
pub const OrtMemoryInfoDeviceType_CPU: OrtMemoryInfoDeviceType = 0;
pub const OrtMemoryInfoDeviceType_GPU: OrtMemoryInfoDeviceType = 1;
pub const OrtMemoryInfoDeviceType_FPGA: OrtMemoryInfoDeviceType = 2;
pub const OrtMemoryInfoDeviceType_NPU: OrtMemoryInfoDeviceType = 3;
pub type OrtMemoryInfoDeviceType = ffi::c_uint;
pub const OrtHardwareDeviceType_CPU: OrtHardwareDeviceType = 0;
pub const OrtHardwareDeviceType_GPU: OrtHardwareDeviceType = 1;
pub const OrtHardwareDeviceType_NPU: OrtHardwareDeviceType = 2;
pub type OrtHardwareDeviceType = ffi::c_uint;
#[repr(C)]
#[derive(Default)]
pub struct OrtApiBase {
    pub GetApi: Option<unsafe extern "C" fn(version: u32) -> *const OrtApi>,
    pub GetVersionString: Option<unsafe extern "C" fn() -> *const ffi::c_char>,
}
pub const ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_RESOURCE: OrtExternalMemoryHandleType = 0;
pub const ORT_EXTERNAL_MEMORY_HANDLE_TYPE_D3D12_HEAP: OrtExternalMemoryHandleType = 1;
pub const ORT_EXTERNAL_MEMORY_HANDLE_TYPE_VK_MEMORY_WIN32: OrtExternalMemoryHandleType = 2;
pub const ORT_EXTERNAL_MEMORY_HANDLE_TYPE_VK_MEMORY_OPAQUE_FD: OrtExternalMemoryHandleType = 3;
pub type OrtExternalMemoryHandleType = ffi::c_uint;
#[repr(C)]
pub struct OrtExternalMemoryDescriptor {
    pub version: u32,
    pub handle_type: OrtExternalMemoryHandleType,
    pub native_handle: *mut ffi::c_void,
    pub size_bytes: usize,
    pub offset_bytes: usize,
}
pub const ORT_EXTERNAL_SEMAPHORE_D3D12_FENCE: OrtExternalSemaphoreType = 0;
pub const ORT_EXTERNAL_SEMAPHORE_VK_TIMELINE_SEMAPHORE_WIN32: OrtExternalSemaphoreType = 1;
pub const ORT_EXTERNAL_SEMAPHORE_VK_TIMELINE_SEMAPHORE_OPAQUE_FD: OrtExternalSemaphoreType = 2;
pub type OrtExternalSemaphoreType = ffi::c_uint;
#[repr(C)]
pub struct OrtExternalSemaphoreDescriptor {
    pub version: u32,
    pub type_: OrtExternalSemaphoreType,
    pub native_handle: *mut ffi::c_void,
}
pub const ORT_GRAPHICS_API_NONE: OrtGraphicsApi = 0;
pub const ORT_GRAPHICS_API_D3D12: OrtGraphicsApi = 1;
pub const ORT_GRAPHICS_API_VULKAN: OrtGraphicsApi = 2;
pub type OrtGraphicsApi = ffi::c_uint;
#[repr(C)]
pub struct OrtGraphicsInteropConfig {
    pub version: u32,
    pub graphics_api: OrtGraphicsApi,
    pub command_queue: *mut ffi::c_void,
    pub additional_options: *const OrtKeyValuePairs,
}
#[repr(C)]
pub struct OrtExternalTensorDescriptor {
    pub version: u32,
    pub element_type: ONNXTensorElementDataType,
    pub shape: *const i64,
    pub rank: usize,
    pub offset_bytes: usize,
}
pub const OrtCompiledModelCompatibility_EP_NOT_APPLICABLE: OrtCompiledModelCompatibility = 0;
pub const OrtCompiledModelCompatibility_EP_SUPPORTED_OPTIMAL: OrtCompiledModelCompatibility = 1;
pub const OrtCompiledModelCompatibility_EP_SUPPORTED_PREFER_RECOMPILATION: OrtCompiledModelCompatibility = 2;
pub const OrtCompiledModelCompatibility_EP_UNSUPPORTED: OrtCompiledModelCompatibility = 3;
pub type OrtCompiledModelCompatibility = ffi::c_uint;
#[repr(C)]
pub struct OrtApi {
    pub CreateStatus: Option<unsafe extern "C" fn(code: OrtErrorCode, msg: *const ffi::c_char) -> *mut OrtStatus>,
    pub unused_1: [usize; 1usize],
    pub GetErrorMessage: Option<unsafe extern "C" fn(status: *const OrtStatus) -> *const ffi::c_char>,
    pub unused_3: [usize; 6usize],
    pub Run: Option<
        unsafe extern "C" fn(
            session: *mut OrtSession,
            run_options: *const OrtRunOptions,
            input_names: *const *const ffi::c_char,
            inputs: *const *const OrtValue,
            input_len: usize,
            output_names: *const *const ffi::c_char,
            output_names_len: usize,
            outputs: *mut *mut OrtValue,
        ) -> OrtStatusPtr,
    >,
    pub unused_5: [usize; 45usize],
    pub CastTypeInfoToTensorInfo: Option<
        unsafe extern "C" fn(type_info: *const OrtTypeInfo, out: *mut *const OrtTensorTypeAndShapeInfo) -> OrtStatusPtr,
    >,
    pub GetOnnxTypeFromTypeInfo:
        Option<unsafe extern "C" fn(type_info: *const OrtTypeInfo, out: *mut ONNXType) -> OrtStatusPtr>,
    pub unused_7: [usize; 3usize],
    pub GetTensorElementType: Option<
        unsafe extern "C" fn(
            info: *const OrtTensorTypeAndShapeInfo,
            out: *mut ONNXTensorElementDataType,
        ) -> OrtStatusPtr,
    >,
    pub GetDimensionsCount:
        Option<unsafe extern "C" fn(info: *const OrtTensorTypeAndShapeInfo, out: *mut usize) -> OrtStatusPtr>,
    pub GetDimensions: Option<
        unsafe extern "C" fn(
            info: *const OrtTensorTypeAndShapeInfo,
            dim_values: *mut i64,
            dim_values_length: usize,
        ) -> OrtStatusPtr,
    >,
    pub GetSymbolicDimensions: Option<
        unsafe extern "C" fn(
            info: *const OrtTensorTypeAndShapeInfo,
            dim_params: *mut *const ffi::c_char,
            dim_params_length: usize,
        ) -> OrtStatusPtr,
    >,
    pub unused_9: [usize; 26usize],
    pub KernelContext_GetInput: Option<
        unsafe extern "C" fn(context: *const OrtKernelContext, index: usize, out: *mut *const OrtValue) -> OrtStatusPtr,
    >,
    pub KernelContext_GetOutput: Option<
        unsafe extern "C" fn(
            context: *mut OrtKernelContext,
            index: usize,
            dim_values: *const i64,
            dim_count: usize,
            out: *mut *mut OrtValue,
        ) -> OrtStatusPtr,
    >,
    pub unused_11: [usize; 1usize],
    pub ReleaseStatus: Option<unsafe extern "C" fn(input: *mut OrtStatus)>,
    pub unused_13: [usize; 2usize],
    pub ReleaseValue: Option<unsafe extern "C" fn(input: *mut OrtValue)>,
    pub unused_15: [usize; 1usize],
    pub ReleaseTypeInfo: Option<unsafe extern "C" fn(input: *mut OrtTypeInfo)>,
    pub unused_17: [usize; 5usize],
    pub CastTypeInfoToSequenceTypeInfo: Option<
        unsafe extern "C" fn(type_info: *const OrtTypeInfo, out: *mut *const OrtSequenceTypeInfo) -> OrtStatusPtr,
    >,
    pub unused_19: [usize; 2usize],
    pub GetSequenceElementType: Option<
        unsafe extern "C" fn(
            sequence_type_info: *const OrtSequenceTypeInfo,
            type_info: *mut *mut OrtTypeInfo,
        ) -> OrtStatusPtr,
    >,
    pub unused_21: [usize; 19usize],
    pub GetStringTensorElementLength:
        Option<unsafe extern "C" fn(value: *const OrtValue, index: usize, out: *mut usize) -> OrtStatusPtr>,
    pub GetStringTensorElement: Option<
        unsafe extern "C" fn(value: *const OrtValue, s_len: usize, index: usize, s: *mut ffi::c_void) -> OrtStatusPtr,
    >,
    pub unused_23: [usize; 2usize],
    pub CreateAllocator: Option<
        unsafe extern "C" fn(
            session: *const OrtSession,
            mem_info: *const OrtMemoryInfo,
            out: *mut *mut OrtAllocator,
        ) -> OrtStatusPtr,
    >,
    pub ReleaseAllocator: Option<unsafe extern "C" fn(input: *mut OrtAllocator)>,
    pub unused_25: [usize; 59usize],
    pub HasValue: Option<unsafe extern "C" fn(value: *const OrtValue, out: *mut ffi::c_int) -> OrtStatusPtr>,
    pub unused_27: [usize; 18usize],
    pub CreateOpAttr: Option<
        unsafe extern "C" fn(
            name: *const ffi::c_char,
            data: *const ffi::c_void,
            len: ffi::c_int,
            type_: OrtOpAttrType,
            op_attr: *mut *mut OrtOpAttr,
        ) -> OrtStatusPtr,
    >,
    pub ReleaseOpAttr: Option<unsafe extern "C" fn(input: *mut OrtOpAttr)>,
    pub unused_29: [usize; 34usize],
    pub Logger_LogMessage: Option<
        unsafe extern "C" fn(
            logger: *const OrtLogger,
            log_severity_level: OrtLoggingLevel,
            message: *const ffi::c_char,
            file_path: *const OrtChar,
            line_number: ffi::c_int,
            func_name: *const ffi::c_char,
        ) -> OrtStatusPtr,
    >,
    pub Logger_GetLoggingSeverityLevel:
        Option<unsafe extern "C" fn(logger: *const OrtLogger, out: *mut OrtLoggingLevel) -> OrtStatusPtr>,
    pub unused_31: [usize; 1usize],
    pub CastTypeInfoToOptionalTypeInfo: Option<
        unsafe extern "C" fn(type_info: *const OrtTypeInfo, out: *mut *const OrtOptionalTypeInfo) -> OrtStatusPtr,
    >,
    pub GetOptionalContainedTypeInfo: Option<
        unsafe extern "C" fn(
            optional_type_info: *const OrtOptionalTypeInfo,
            out: *mut *mut OrtTypeInfo,
        ) -> OrtStatusPtr,
    >,
    pub GetResizedStringTensorElementBuffer: Option<
        unsafe extern "C" fn(
            value: *mut OrtValue,
            index: usize,
            length_in_bytes: usize,
            buffer: *mut *mut ffi::c_char,
        ) -> OrtStatusPtr,
    >,
    pub KernelContext_GetAllocator: Option<
        unsafe extern "C" fn(
            context: *const OrtKernelContext,
            mem_info: *const OrtMemoryInfo,
            out: *mut *mut OrtAllocator,
        ) -> OrtStatusPtr,
    >,
    pub unused_33: [usize; 18usize],
    pub ReadOpAttr: Option<
        unsafe extern "C" fn(
            op_attr: *const OrtOpAttr,
            type_: OrtOpAttrType,
            data: *mut ffi::c_void,
            len: usize,
            out: *mut usize,
        ) -> OrtStatusPtr,
    >,
    pub unused_35: [usize; 16usize],
    pub GetValueInfoName:
        Option<unsafe extern "C" fn(value_info: *const OrtValueInfo, name: *mut *const ffi::c_char) -> OrtStatusPtr>,
    pub GetValueInfoTypeInfo: Option<
        unsafe extern "C" fn(value_info: *const OrtValueInfo, type_info: *mut *const OrtTypeInfo) -> OrtStatusPtr,
    >,
    pub GetModelEditorApi: Option<unsafe extern "C" fn() -> *const OrtModelEditorApi>,
    pub CreateTensorWithDataAndDeleterAsOrtValue: Option<
        unsafe extern "C" fn(
            deleter: *mut OrtAllocator,
            p_data: *mut ffi::c_void,
            p_data_len: usize,
            shape: *const i64,
            shape_len: usize,
            type_: ONNXTensorElementDataType,
            out: *mut *mut OrtValue,
        ) -> OrtStatusPtr,
    >,
    pub unused_37: [usize; 2usize],
    pub CreateKeyValuePairs: Option<unsafe extern "C" fn(out: *mut *mut OrtKeyValuePairs)>,
    pub AddKeyValuePair:
        Option<unsafe extern "C" fn(kvps: *mut OrtKeyValuePairs, key: *const ffi::c_char, value: *const ffi::c_char)>,
    pub unused_39: [usize; 1usize],
    pub GetKeyValuePairs: Option<
        unsafe extern "C" fn(
            kvps: *const OrtKeyValuePairs,
            keys: *mut *const *const ffi::c_char,
            values: *mut *const *const ffi::c_char,
            num_entries: *mut usize,
        ),
    >,
    pub unused_41: [usize; 1usize],
    pub ReleaseKeyValuePairs: Option<unsafe extern "C" fn(input: *mut OrtKeyValuePairs)>,
    pub unused_43: [usize; 7usize],
    pub HardwareDevice_VendorId: Option<unsafe extern "C" fn(device: *const OrtHardwareDevice) -> u32>,
    pub unused_45: [usize; 1usize],
    pub HardwareDevice_DeviceId: Option<unsafe extern "C" fn(device: *const OrtHardwareDevice) -> u32>,
    pub HardwareDevice_Metadata:
        Option<unsafe extern "C" fn(device: *const OrtHardwareDevice) -> *const OrtKeyValuePairs>,
    pub unused_47: [usize; 2usize],
    pub EpDevice_EpMetadata: Option<unsafe extern "C" fn(ep_device: *const OrtEpDevice) -> *const OrtKeyValuePairs>,
    pub unused_49: [usize; 2usize],
    pub GetEpApi: Option<unsafe extern "C" fn() -> *const OrtEpApi>,
    pub GetTensorSizeInBytes:
        Option<unsafe extern "C" fn(ort_value: *const OrtValue, size: *mut usize) -> OrtStatusPtr>,
    pub unused_51: [usize; 1usize],
    pub CreateMemoryInfo_V2: Option<
        unsafe extern "C" fn(
            name: *const ffi::c_char,
            device_type: OrtMemoryInfoDeviceType,
            vendor_id: u32,
            device_id: i32,
            mem_type: OrtDeviceMemoryType,
            alignment: usize,
            allocator_type: OrtAllocatorType,
            out: *mut *mut OrtMemoryInfo,
        ) -> OrtStatusPtr,
    >,
    pub unused_53: [usize; 5usize],
    pub ValueInfo_GetInitializerValue: Option<
        unsafe extern "C" fn(value_info: *const OrtValueInfo, initializer_value: *mut *const OrtValue) -> OrtStatusPtr,
    >,
    pub ValueInfo_GetExternalInitializerInfo: Option<
        unsafe extern "C" fn(
            value_info: *const OrtValueInfo,
            info: *mut *mut OrtExternalInitializerInfo,
        ) -> OrtStatusPtr,
    >,
    pub unused_55: [usize; 3usize],
    pub ValueInfo_IsConstantInitializer: Option<
        unsafe extern "C" fn(value_info: *const OrtValueInfo, is_constant_initializer: *mut bool) -> OrtStatusPtr,
    >,
    pub unused_57: [usize; 1usize],
    pub Graph_GetName:
        Option<unsafe extern "C" fn(graph: *const OrtGraph, graph_name: *mut *const ffi::c_char) -> OrtStatusPtr>,
    pub Graph_GetModelPath:
        Option<unsafe extern "C" fn(graph: *const OrtGraph, model_path: *mut *const OrtChar) -> OrtStatusPtr>,
    pub unused_59: [usize; 3usize],
    pub Graph_GetNumInputs:
        Option<unsafe extern "C" fn(graph: *const OrtGraph, num_inputs: *mut usize) -> OrtStatusPtr>,
    pub Graph_GetInputs: Option<
        unsafe extern "C" fn(
            graph: *const OrtGraph,
            inputs: *mut *const OrtValueInfo,
            num_inputs: usize,
        ) -> OrtStatusPtr,
    >,
    pub Graph_GetNumOutputs:
        Option<unsafe extern "C" fn(graph: *const OrtGraph, num_outputs: *mut usize) -> OrtStatusPtr>,
    pub Graph_GetOutputs: Option<
        unsafe extern "C" fn(
            graph: *const OrtGraph,
            outputs: *mut *const OrtValueInfo,
            num_outputs: usize,
        ) -> OrtStatusPtr,
    >,
    pub Graph_GetNumInitializers:
        Option<unsafe extern "C" fn(graph: *const OrtGraph, num_initializers: *mut usize) -> OrtStatusPtr>,
    pub Graph_GetInitializers: Option<
        unsafe extern "C" fn(
            graph: *const OrtGraph,
            initializers: *mut *const OrtValueInfo,
            num_initializers: usize,
        ) -> OrtStatusPtr,
    >,
    pub Graph_GetNumNodes: Option<unsafe extern "C" fn(graph: *const OrtGraph, num_nodes: *mut usize) -> OrtStatusPtr>,
    pub Graph_GetNodes: Option<
        unsafe extern "C" fn(graph: *const OrtGraph, nodes: *mut *const OrtNode, num_nodes: usize) -> OrtStatusPtr,
    >,
    pub Graph_GetParentNode:
        Option<unsafe extern "C" fn(graph: *const OrtGraph, node: *mut *const OrtNode) -> OrtStatusPtr>,
    pub unused_61: [usize; 2usize],
    pub Node_GetName:
        Option<unsafe extern "C" fn(node: *const OrtNode, node_name: *mut *const ffi::c_char) -> OrtStatusPtr>,
    pub Node_GetOperatorType:
        Option<unsafe extern "C" fn(node: *const OrtNode, operator_type: *mut *const ffi::c_char) -> OrtStatusPtr>,
    pub Node_GetDomain:
        Option<unsafe extern "C" fn(node: *const OrtNode, domain_name: *mut *const ffi::c_char) -> OrtStatusPtr>,
    pub Node_GetSinceVersion:
        Option<unsafe extern "C" fn(node: *const OrtNode, since_version: *mut ffi::c_int) -> OrtStatusPtr>,
    pub Node_GetNumInputs: Option<unsafe extern "C" fn(node: *const OrtNode, num_inputs: *mut usize) -> OrtStatusPtr>,
    pub Node_GetInputs: Option<
        unsafe extern "C" fn(node: *const OrtNode, inputs: *mut *const OrtValueInfo, num_inputs: usize) -> OrtStatusPtr,
    >,
    pub Node_GetNumOutputs: Option<unsafe extern "C" fn(node: *const OrtNode, num_outputs: *mut usize) -> OrtStatusPtr>,
    pub Node_GetOutputs: Option<
        unsafe extern "C" fn(
            node: *const OrtNode,
            outputs: *mut *const OrtValueInfo,
            num_outputs: usize,
        ) -> OrtStatusPtr,
    >,
    pub unused_63: [usize; 2usize],
    pub Node_GetNumAttributes:
        Option<unsafe extern "C" fn(node: *const OrtNode, num_attributes: *mut usize) -> OrtStatusPtr>,
    pub Node_GetAttributes: Option<
        unsafe extern "C" fn(
            node: *const OrtNode,
            attributes: *mut *const OrtOpAttr,
            num_attributes: usize,
        ) -> OrtStatusPtr,
    >,
    pub unused_65: [usize; 1usize],
    pub OpAttr_GetTensorAttributeAsOrtValue:
        Option<unsafe extern "C" fn(attribute: *const OrtOpAttr, attr_tensor: *mut *mut OrtValue) -> OrtStatusPtr>,
    pub OpAttr_GetType:
        Option<unsafe extern "C" fn(attribute: *const OrtOpAttr, type_: *mut OrtOpAttrType) -> OrtStatusPtr>,
    pub OpAttr_GetName:
        Option<unsafe extern "C" fn(attribute: *const OrtOpAttr, name: *mut *const ffi::c_char) -> OrtStatusPtr>,
    pub Node_GetNumSubgraphs:
        Option<unsafe extern "C" fn(node: *const OrtNode, num_subgraphs: *mut usize) -> OrtStatusPtr>,
    pub Node_GetSubgraphs: Option<
        unsafe extern "C" fn(
            node: *const OrtNode,
            subgraphs: *mut *const OrtGraph,
            num_subgraphs: usize,
            attribute_names: *mut *const ffi::c_char,
        ) -> OrtStatusPtr,
    >,
    pub unused_67: [usize; 1usize],
    pub Node_GetEpName:
        Option<unsafe extern "C" fn(node: *const OrtNode, out: *mut *const ffi::c_char) -> OrtStatusPtr>,
    pub ReleaseExternalInitializerInfo: Option<unsafe extern "C" fn(input: *mut OrtExternalInitializerInfo)>,
    pub ExternalInitializerInfo_GetFilePath:
        Option<unsafe extern "C" fn(info: *const OrtExternalInitializerInfo) -> *const OrtChar>,
    pub ExternalInitializerInfo_GetFileOffset:
        Option<unsafe extern "C" fn(info: *const OrtExternalInitializerInfo) -> i64>,
    pub ExternalInitializerInfo_GetByteSize:
        Option<unsafe extern "C" fn(info: *const OrtExternalInitializerInfo) -> usize>,
    pub unused_69: [usize; 5usize],
    pub GetTensorData:
        Option<unsafe extern "C" fn(value: *const OrtValue, out: *mut *const ffi::c_void) -> OrtStatusPtr>,
    pub GetSessionOptionsConfigEntries: Option<
        unsafe extern "C" fn(options: *const OrtSessionOptions, out: *mut *mut OrtKeyValuePairs) -> OrtStatusPtr,
    >,
    pub unused_71: [usize; 6usize],
    pub CopyTensors: Option<
        unsafe extern "C" fn(
            env: *const OrtEnv,
            src_tensors: *const *const OrtValue,
            dst_tensors: *const *mut OrtValue,
            stream: *mut OrtSyncStream,
            num_tensors: usize,
        ) -> OrtStatusPtr,
    >,
    pub unused_73: [usize; 3usize],
    pub TensorTypeAndShape_HasShape: Option<unsafe extern "C" fn(info: *const OrtTensorTypeAndShapeInfo) -> bool>,
    pub unused_75: [usize; 23usize],
    pub GetTensorElementTypeAndShapeDataReference: Option<
        unsafe extern "C" fn(
            value: *const OrtValue,
            elem_type: *mut ONNXTensorElementDataType,
            shape_data: *mut *const i64,
            shape_data_count: *mut usize,
        ) -> OrtStatusPtr,
    >,
}
#[repr(C)]
#[derive(Default)]
pub struct OrtModelEditorApi {
    pub unused_0: [usize; 6usize],
    pub CreateNode: Option<
        unsafe extern "C" fn(
            operator_name: *const ffi::c_char,
            domain_name: *const ffi::c_char,
            node_name: *const ffi::c_char,
            input_names: *const *const ffi::c_char,
            input_names_len: usize,
            output_names: *const *const ffi::c_char,
            output_names_len: usize,
            attributes: *mut *mut OrtOpAttr,
            attribs_len: usize,
            node: *mut *mut OrtNode,
        ) -> OrtStatusPtr,
    >,
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtEpGraphSupportInfo {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtMemoryDevice {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtNodeComputeContext {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtProfilingEventsContainer {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtProfilingEvent {
    _unused: [u8; 0],
}
#[repr(C)]
pub struct OrtExternalMemoryHandle {
    pub version: u32,
    pub ep_device: *const OrtEpDevice,
    pub descriptor: OrtExternalMemoryDescriptor,
    pub Release: Option<unsafe extern "C" fn(handle: *mut OrtExternalMemoryHandle)>,
}
#[repr(C)]
pub struct OrtExternalSemaphoreHandle {
    pub version: u32,
    pub ep_device: *const OrtEpDevice,
    pub descriptor: OrtExternalSemaphoreDescriptor,
    pub Release: Option<unsafe extern "C" fn(handle: *mut OrtExternalSemaphoreHandle)>,
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtKernelRegistry {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtKernelDefBuilder {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtKernelDef {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Debug)]
pub struct OrtSharedPrePackedWeightCache {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Default)]
pub struct OrtDataTransferImpl {
    pub ort_version_supported: u32,
    pub Release: Option<unsafe extern "C" fn(this_ptr: *mut OrtDataTransferImpl)>,
    pub CanCopy: Option<
        unsafe extern "C" fn(
            this_ptr: *const OrtDataTransferImpl,
            src_memory_device: *const OrtMemoryDevice,
            dst_memory_device: *const OrtMemoryDevice,
        ) -> bool,
    >,
    pub CopyTensors: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtDataTransferImpl,
            src_tensors: *mut *const OrtValue,
            dst_tensors: *mut *mut OrtValue,
            streams: *mut *mut OrtSyncStream,
            num_tensors: usize,
        ) -> OrtStatusPtr,
    >,
}
#[repr(C)]
#[derive(Default)]
pub struct OrtSyncNotificationImpl {
    pub ort_version_supported: u32,
    pub Release: Option<unsafe extern "C" fn(this_ptr: *mut OrtSyncNotificationImpl)>,
    pub Activate: Option<unsafe extern "C" fn(this_ptr: *mut OrtSyncNotificationImpl) -> OrtStatusPtr>,
    pub WaitOnDevice: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtSyncNotificationImpl,
            consumer_stream: *mut OrtSyncStream,
        ) -> OrtStatusPtr,
    >,
    pub WaitOnHost: Option<unsafe extern "C" fn(this_ptr: *mut OrtSyncNotificationImpl) -> OrtStatusPtr>,
}
#[repr(C)]
#[derive(Default)]
pub struct OrtSyncStreamImpl {
    pub ort_version_supported: u32,
    pub Release: Option<unsafe extern "C" fn(this_ptr: *mut OrtSyncStreamImpl)>,
    pub GetHandle: Option<unsafe extern "C" fn(this_ptr: *mut OrtSyncStreamImpl) -> *mut ffi::c_void>,
    pub CreateNotification: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtSyncStreamImpl,
            notification: *mut *mut OrtSyncNotificationImpl,
        ) -> OrtStatusPtr,
    >,
    pub Flush: Option<unsafe extern "C" fn(this_ptr: *mut OrtSyncStreamImpl) -> OrtStatusPtr>,
    pub OnSessionRunEnd: Option<unsafe extern "C" fn(this_ptr: *mut OrtSyncStreamImpl) -> OrtStatusPtr>,
}
#[repr(C)]
#[derive(Default)]
pub struct OrtExternalResourceImporterImpl {
    pub ort_version_supported: u32,
    pub CanImportMemory: Option<
        unsafe extern "C" fn(
            this_ptr: *const OrtExternalResourceImporterImpl,
            handle_type: OrtExternalMemoryHandleType,
        ) -> bool,
    >,
    pub ImportMemory: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtExternalResourceImporterImpl,
            desc: *const OrtExternalMemoryDescriptor,
            out_handle: *mut *mut OrtExternalMemoryHandle,
        ) -> OrtStatusPtr,
    >,
    pub ReleaseMemory: Option<
        unsafe extern "C" fn(this_ptr: *mut OrtExternalResourceImporterImpl, handle: *mut OrtExternalMemoryHandle),
    >,
    pub CreateTensorFromMemory: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtExternalResourceImporterImpl,
            mem_handle: *const OrtExternalMemoryHandle,
            tensor_desc: *const OrtExternalTensorDescriptor,
            out_tensor: *mut *mut OrtValue,
        ) -> OrtStatusPtr,
    >,
    pub CanImportSemaphore: Option<
        unsafe extern "C" fn(this_ptr: *const OrtExternalResourceImporterImpl, type_: OrtExternalSemaphoreType) -> bool,
    >,
    pub ImportSemaphore: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtExternalResourceImporterImpl,
            desc: *const OrtExternalSemaphoreDescriptor,
            out_handle: *mut *mut OrtExternalSemaphoreHandle,
        ) -> OrtStatusPtr,
    >,
    pub ReleaseSemaphore: Option<
        unsafe extern "C" fn(this_ptr: *mut OrtExternalResourceImporterImpl, handle: *mut OrtExternalSemaphoreHandle),
    >,
    pub WaitSemaphore: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtExternalResourceImporterImpl,
            handle: *mut OrtExternalSemaphoreHandle,
            stream: *mut OrtSyncStream,
            value: u64,
        ) -> OrtStatusPtr,
    >,
    pub SignalSemaphore: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtExternalResourceImporterImpl,
            handle: *mut OrtExternalSemaphoreHandle,
            stream: *mut OrtSyncStream,
            value: u64,
        ) -> OrtStatusPtr,
    >,
    pub Release: Option<unsafe extern "C" fn(this_ptr: *mut OrtExternalResourceImporterImpl)>,
}
pub const OrtProfilingEventCategory_SESSION: OrtProfilingEventCategory = 0;
pub const OrtProfilingEventCategory_NODE: OrtProfilingEventCategory = 1;
pub const OrtProfilingEventCategory_KERNEL: OrtProfilingEventCategory = 2;
pub const OrtProfilingEventCategory_API: OrtProfilingEventCategory = 3;
pub type OrtProfilingEventCategory = ffi::c_uint;
#[repr(C)]
#[derive(Default)]
pub struct OrtEpProfilerImpl {
    pub ort_version_supported: u32,
    pub Release: Option<unsafe extern "C" fn(this_ptr: *mut OrtEpProfilerImpl)>,
    pub StartProfiling: Option<
        unsafe extern "C" fn(this_ptr: *mut OrtEpProfilerImpl, ep_profiling_start_offset_ns: i64) -> OrtStatusPtr,
    >,
    pub StartEvent:
        Option<unsafe extern "C" fn(this_ptr: *mut OrtEpProfilerImpl, ort_event_correlation_id: u64) -> OrtStatusPtr>,
    pub StopEvent: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEpProfilerImpl,
            ort_event_correlation_id: u64,
            ort_event: *const OrtProfilingEvent,
        ) -> OrtStatusPtr,
    >,
    pub EndProfiling: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEpProfilerImpl,
            events_container: *mut OrtProfilingEventsContainer,
        ) -> OrtStatusPtr,
    >,
}
#[repr(C)]
#[derive(Default)]
pub struct OrtNodeFusionOptions {
    pub ort_version_supported: u32,
    pub drop_constant_initializers: bool,
}
#[repr(C)]
#[derive(Default)]
pub struct OrtNodeComputeInfo {
    pub ort_version_supported: u32,
    pub CreateState: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtNodeComputeInfo,
            compute_context: *mut OrtNodeComputeContext,
            compute_state: *mut *mut ffi::c_void,
        ) -> *mut OrtStatus,
    >,
    pub Compute: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtNodeComputeInfo,
            compute_state: *mut ffi::c_void,
            kernel_context: *mut OrtKernelContext,
        ) -> *mut OrtStatus,
    >,
    pub ReleaseState: Option<unsafe extern "C" fn(this_ptr: *mut OrtNodeComputeInfo, compute_state: *mut ffi::c_void)>,
}
#[repr(C)]
#[derive(Default)]
pub struct OrtKernelImpl {
    pub ort_version_supported: u32,
    pub flags: u32,
    pub Compute:
        Option<unsafe extern "C" fn(this_ptr: *mut OrtKernelImpl, context: *mut OrtKernelContext) -> OrtStatusPtr>,
    pub Release: Option<unsafe extern "C" fn(this_ptr: *mut OrtKernelImpl)>,
    pub PrePackWeight: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtKernelImpl,
            tensor: *const OrtValue,
            input_index: ffi::c_int,
            allocator: *mut OrtAllocator,
            prepacked_weight_cache: *mut OrtSharedPrePackedWeightCache,
            is_packed: *mut bool,
        ) -> OrtStatusPtr,
    >,
    pub SetSharedPrePackedWeight: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtKernelImpl,
            buffer_data_ptrs: *const *const ffi::c_void,
            buffer_data_sizes: *const usize,
            num_buffers: usize,
            input_index: ffi::c_int,
        ) -> OrtStatusPtr,
    >,
}
pub type OrtKernelCreateFunc = Option<
    unsafe extern "C" fn(
        kernel_create_func_state: *mut ffi::c_void,
        info: *const OrtKernelInfo,
        kernel_out: *mut *mut OrtKernelImpl,
    ) -> *mut OrtStatus,
>;
#[repr(C)]
#[derive(Default)]
pub struct OrtEpApi {
    pub CreateEpDevice: Option<
        unsafe extern "C" fn(
            ep_factory: *mut OrtEpFactory,
            hardware_device: *const OrtHardwareDevice,
            ep_metadata: *const OrtKeyValuePairs,
            ep_options: *const OrtKeyValuePairs,
            ep_device: *mut *mut OrtEpDevice,
        ) -> OrtStatusPtr,
    >,
    pub ReleaseEpDevice: Option<unsafe extern "C" fn(input: *mut OrtEpDevice)>,
    pub EpGraphSupportInfo_AddNodesToFuse: Option<
        unsafe extern "C" fn(
            graph_support_info: *mut OrtEpGraphSupportInfo,
            nodes: *const *const OrtNode,
            num_nodes: usize,
            node_fusion_options: *const OrtNodeFusionOptions,
        ) -> OrtStatusPtr,
    >,
    pub unused_1: [usize; 2usize],
    pub EpDevice_AddAllocatorInfo: Option<
        unsafe extern "C" fn(ep_device: *mut OrtEpDevice, allocator_memory_info: *const OrtMemoryInfo) -> OrtStatusPtr,
    >,
    pub MemoryInfo_GetMemoryDevice:
        Option<unsafe extern "C" fn(memory_info: *const OrtMemoryInfo) -> *const OrtMemoryDevice>,
    pub Value_GetMemoryDevice: Option<unsafe extern "C" fn(value: *const OrtValue) -> *const OrtMemoryDevice>,
    pub unused_3: [usize; 1usize],
    pub MemoryDevice_GetDeviceType:
        Option<unsafe extern "C" fn(memory_device: *const OrtMemoryDevice) -> OrtMemoryInfoDeviceType>,
    pub MemoryDevice_GetMemoryType:
        Option<unsafe extern "C" fn(memory_device: *const OrtMemoryDevice) -> OrtDeviceMemoryType>,
    pub MemoryDevice_GetVendorId: Option<unsafe extern "C" fn(memory_device: *const OrtMemoryDevice) -> u32>,
    pub MemoryDevice_GetDeviceId: Option<unsafe extern "C" fn(memory_device: *const OrtMemoryDevice) -> u32>,
    pub unused_5: [usize; 3usize],
    pub CreateHardwareDevice: Option<
        unsafe extern "C" fn(
            type_: OrtHardwareDeviceType,
            vendor_id: u32,
            device_id: u32,
            vendor_name: *const ffi::c_char,
            metadata: *const OrtKeyValuePairs,
            hardware_device: *mut *mut OrtHardwareDevice,
        ) -> OrtStatusPtr,
    >,
    pub unused_7: [usize; 1usize],
    pub CreateKernelRegistry:
        Option<unsafe extern "C" fn(kernel_registry: *mut *mut OrtKernelRegistry) -> OrtStatusPtr>,
    pub ReleaseKernelRegistry: Option<unsafe extern "C" fn(input: *mut OrtKernelRegistry)>,
    pub KernelRegistry_AddKernel: Option<
        unsafe extern "C" fn(
            kernel_registry: *mut OrtKernelRegistry,
            kernel_def: *const OrtKernelDef,
            kernel_create_func: OrtKernelCreateFunc,
            kernel_create_func_state: *mut ffi::c_void,
        ) -> OrtStatusPtr,
    >,
    pub CreateKernelDefBuilder:
        Option<unsafe extern "C" fn(kernel_def_builder_out: *mut *mut OrtKernelDefBuilder) -> OrtStatusPtr>,
    pub ReleaseKernelDefBuilder: Option<unsafe extern "C" fn(input: *mut OrtKernelDefBuilder)>,
    pub KernelDefBuilder_SetOperatorType: Option<
        unsafe extern "C" fn(kernel_def_builder: *mut OrtKernelDefBuilder, op_type: *const ffi::c_char) -> OrtStatusPtr,
    >,
    pub KernelDefBuilder_SetDomain: Option<
        unsafe extern "C" fn(kernel_def_builder: *mut OrtKernelDefBuilder, domain: *const ffi::c_char) -> OrtStatusPtr,
    >,
    pub KernelDefBuilder_SetSinceVersion: Option<
        unsafe extern "C" fn(
            kernel_def_builder: *mut OrtKernelDefBuilder,
            since_version_start: ffi::c_int,
            since_version_end: ffi::c_int,
        ) -> OrtStatusPtr,
    >,
    pub KernelDefBuilder_SetExecutionProvider: Option<
        unsafe extern "C" fn(kernel_def_builder: *mut OrtKernelDefBuilder, ep_name: *const ffi::c_char) -> OrtStatusPtr,
    >,
    pub KernelDefBuilder_SetInputMemType: Option<
        unsafe extern "C" fn(
            kernel_def_builder: *mut OrtKernelDefBuilder,
            input_index: usize,
            mem_type: OrtMemType,
        ) -> OrtStatusPtr,
    >,
    pub KernelDefBuilder_SetOutputMemType: Option<
        unsafe extern "C" fn(
            kernel_def_builder: *mut OrtKernelDefBuilder,
            output_index: usize,
            mem_type: OrtMemType,
        ) -> OrtStatusPtr,
    >,
    pub unused_9: [usize; 3usize],
    pub KernelDefBuilder_Build: Option<
        unsafe extern "C" fn(
            kernel_def_builder: *mut OrtKernelDefBuilder,
            kernel_def_out: *mut *mut OrtKernelDef,
        ) -> OrtStatusPtr,
    >,
    pub ReleaseKernelDef: Option<unsafe extern "C" fn(input: *mut OrtKernelDef)>,
    pub unused_11: [usize; 31usize],
    pub CreateProfilingEvent: Option<
        unsafe extern "C" fn(
            category: OrtProfilingEventCategory,
            process_id: i32,
            thread_id: i32,
            event_name: *const ffi::c_char,
            timestamp_us: i64,
            duration_us: i64,
            arg_keys: *const *const ffi::c_char,
            arg_values: *const *const ffi::c_char,
            num_args: usize,
            out: *mut *mut OrtProfilingEvent,
        ) -> OrtStatusPtr,
    >,
    pub ReleaseProfilingEvent: Option<unsafe extern "C" fn(input: *mut OrtProfilingEvent)>,
    pub unused_13: [usize; 5usize],
    pub ProfilingEventsContainer_AddEvents: Option<
        unsafe extern "C" fn(
            events_container: *mut OrtProfilingEventsContainer,
            events: *const *const OrtProfilingEvent,
            num_events: usize,
        ) -> OrtStatusPtr,
    >,
}
pub const OrtEpDataLayout_NCHW: OrtEpDataLayout = 0;
pub const OrtEpDataLayout_NHWC: OrtEpDataLayout = 1;
pub const OrtEpDataLayout_Default: OrtEpDataLayout = 0;
pub type OrtEpDataLayout = ffi::c_uint;
pub const OrtGraphCaptureNodeAssignmentPolicy_ALL_NODES_ON_EP: OrtGraphCaptureNodeAssignmentPolicy = 0;
pub const OrtGraphCaptureNodeAssignmentPolicy_ALLOW_CPU_FOR_SHAPES: OrtGraphCaptureNodeAssignmentPolicy = 1;
pub type OrtGraphCaptureNodeAssignmentPolicy = ffi::c_uint;
#[repr(C)]
#[derive(Default)]
pub struct OrtEp {
    pub ort_version_supported: u32,
    pub GetName: Option<unsafe extern "C" fn(this_ptr: *const OrtEp) -> *const ffi::c_char>,
    pub GetCapability: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEp,
            graph: *const OrtGraph,
            graph_support_info: *mut OrtEpGraphSupportInfo,
        ) -> OrtStatusPtr,
    >,
    pub Compile: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEp,
            graphs: *mut *const OrtGraph,
            fused_nodes: *mut *const OrtNode,
            count: usize,
            node_compute_infos: *mut *mut OrtNodeComputeInfo,
            ep_context_nodes: *mut *mut OrtNode,
        ) -> OrtStatusPtr,
    >,
    pub ReleaseNodeComputeInfos: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEp,
            node_compute_infos: *mut *mut OrtNodeComputeInfo,
            num_node_compute_infos: usize,
        ),
    >,
    pub GetPreferredDataLayout:
        Option<unsafe extern "C" fn(this_ptr: *mut OrtEp, preferred_data_layout: *mut OrtEpDataLayout) -> OrtStatusPtr>,
    pub ShouldConvertDataLayoutForOp: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEp,
            domain: *const ffi::c_char,
            op_type: *const ffi::c_char,
            target_data_layout: OrtEpDataLayout,
            should_convert: *mut ffi::c_int,
        ) -> OrtStatusPtr,
    >,
    pub SetDynamicOptions: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEp,
            option_keys: *const *const ffi::c_char,
            option_values: *const *const ffi::c_char,
            num_options: usize,
        ) -> OrtStatusPtr,
    >,
    pub OnRunStart:
        Option<unsafe extern "C" fn(this_ptr: *mut OrtEp, run_options: *const OrtRunOptions) -> OrtStatusPtr>,
    pub OnRunEnd: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEp,
            run_options: *const OrtRunOptions,
            sync_stream: bool,
        ) -> OrtStatusPtr,
    >,
    pub CreateAllocator: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEp,
            memory_info: *const OrtMemoryInfo,
            allocator: *mut *mut OrtAllocator,
        ) -> OrtStatusPtr,
    >,
    pub CreateSyncStreamForDevice: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEp,
            memory_device: *const OrtMemoryDevice,
            stream: *mut *mut OrtSyncStreamImpl,
        ) -> OrtStatusPtr,
    >,
    pub GetCompiledModelCompatibilityInfo:
        Option<unsafe extern "C" fn(this_ptr: *mut OrtEp, graph: *const OrtGraph) -> *const ffi::c_char>,
    pub GetKernelRegistry: Option<
        unsafe extern "C" fn(this_ptr: *mut OrtEp, kernel_registry: *mut *const OrtKernelRegistry) -> OrtStatusPtr,
    >,
    pub IsConcurrentRunSupported:
        Option<unsafe extern "C" fn(this_ptr: *mut OrtEp, is_supported: *mut bool) -> OrtStatusPtr>,
    pub Sync: Option<unsafe extern "C" fn(this_ptr: *mut OrtEp) -> OrtStatusPtr>,
    pub CreateProfiler:
        Option<unsafe extern "C" fn(this_ptr: *mut OrtEp, profiler: *mut *mut OrtEpProfilerImpl) -> OrtStatusPtr>,
    pub IsGraphCaptureEnabled: Option<unsafe extern "C" fn(this_ptr: *const OrtEp) -> bool>,
    pub IsGraphCaptured: Option<unsafe extern "C" fn(this_ptr: *const OrtEp, graph_annotation_id: ffi::c_int) -> bool>,
    pub ReplayGraph:
        Option<unsafe extern "C" fn(this_ptr: *mut OrtEp, graph_annotation_id: ffi::c_int) -> OrtStatusPtr>,
    pub GetGraphCaptureNodeAssignmentPolicy:
        Option<unsafe extern "C" fn(this_ptr: *const OrtEp) -> OrtGraphCaptureNodeAssignmentPolicy>,
    pub GetAvailableResource:
        Option<unsafe extern "C" fn(this_ptr: *const OrtEp, available: *mut OrtResourceCount) -> OrtStatusPtr>,
}
#[repr(C)]
#[derive(Default)]
pub struct OrtEpFactory {
    pub ort_version_supported: u32,
    pub GetName: Option<unsafe extern "C" fn(this_ptr: *const OrtEpFactory) -> *const ffi::c_char>,
    pub GetVendor: Option<unsafe extern "C" fn(this_ptr: *const OrtEpFactory) -> *const ffi::c_char>,
    pub GetSupportedDevices: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEpFactory,
            devices: *const *const OrtHardwareDevice,
            num_devices: usize,
            ep_devices: *mut *mut OrtEpDevice,
            max_ep_devices: usize,
            num_ep_devices: *mut usize,
        ) -> OrtStatusPtr,
    >,
    pub CreateEp: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEpFactory,
            devices: *const *const OrtHardwareDevice,
            ep_metadata_pairs: *const *const OrtKeyValuePairs,
            num_devices: usize,
            session_options: *const OrtSessionOptions,
            logger: *const OrtLogger,
            ep: *mut *mut OrtEp,
        ) -> OrtStatusPtr,
    >,
    pub ReleaseEp: Option<unsafe extern "C" fn(this_ptr: *mut OrtEpFactory, ep: *mut OrtEp)>,
    pub GetVendorId: Option<unsafe extern "C" fn(this_ptr: *const OrtEpFactory) -> u32>,
    pub GetVersion: Option<unsafe extern "C" fn(this_ptr: *const OrtEpFactory) -> *const ffi::c_char>,
    pub ValidateCompiledModelCompatibilityInfo: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEpFactory,
            devices: *const *const OrtHardwareDevice,
            num_devices: usize,
            compatibility_info: *const ffi::c_char,
            model_compatibility: *mut OrtCompiledModelCompatibility,
        ) -> OrtStatusPtr,
    >,
    pub CreateAllocator: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEpFactory,
            memory_info: *const OrtMemoryInfo,
            allocator_options: *const OrtKeyValuePairs,
            allocator: *mut *mut OrtAllocator,
        ) -> OrtStatusPtr,
    >,
    pub ReleaseAllocator: Option<unsafe extern "C" fn(this_ptr: *mut OrtEpFactory, allocator: *mut OrtAllocator)>,
    pub CreateDataTransfer: Option<
        unsafe extern "C" fn(this_ptr: *mut OrtEpFactory, data_transfer: *mut *mut OrtDataTransferImpl) -> OrtStatusPtr,
    >,
    pub IsStreamAware: Option<unsafe extern "C" fn(this_ptr: *const OrtEpFactory) -> bool>,
    pub CreateSyncStreamForDevice: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEpFactory,
            memory_device: *const OrtMemoryDevice,
            stream_options: *const OrtKeyValuePairs,
            stream: *mut *mut OrtSyncStreamImpl,
        ) -> OrtStatusPtr,
    >,
    pub GetHardwareDeviceIncompatibilityDetails: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEpFactory,
            hw: *const OrtHardwareDevice,
            details: *mut OrtDeviceEpIncompatibilityDetails,
        ) -> OrtStatusPtr,
    >,
    pub CreateExternalResourceImporterForDevice: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEpFactory,
            ep_device: *const OrtEpDevice,
            out_importer: *mut *mut OrtExternalResourceImporterImpl,
        ) -> OrtStatusPtr,
    >,
    pub GetNumCustomOpDomains:
        Option<unsafe extern "C" fn(this_ptr: *mut OrtEpFactory, num_domains: *mut usize) -> OrtStatusPtr>,
    pub GetCustomOpDomains: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEpFactory,
            domains: *mut *mut OrtCustomOpDomain,
            num_domains: usize,
        ) -> OrtStatusPtr,
    >,
    pub InitGraphicsInterop: Option<
        unsafe extern "C" fn(
            this_ptr: *mut OrtEpFactory,
            ep_device: *const OrtEpDevice,
            config: *const OrtGraphicsInteropConfig,
        ) -> OrtStatusPtr,
    >,
    pub DeinitGraphicsInterop:
        Option<unsafe extern "C" fn(this_ptr: *mut OrtEpFactory, ep_device: *const OrtEpDevice) -> OrtStatusPtr>,
}
