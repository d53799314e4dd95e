/* A stand-in for HIP's runtime library. It is compiled against the real headers, so every
 * signature, struct and constant is HIP's own. Device memory is host memory, and whatever needs
 * thought goes to the hook, which tests/support/hip.py sets. Without a hook, launches do nothing. */
#include <hip/hip_runtime_api.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int (*stand_in_hook)(const char* what, const uint64_t* values, int count);
int stand_in_devices = 1, stand_in_units = 304, stand_in_version = HIP_VERSION;
int stand_in_revision;
char stand_in_name[256], stand_in_arch[256];
double stand_in_clock_us;
hipStream_t stand_in_capturing;
int stand_in_spoilt; /* Calls that have invalidated a capture. */

static _Thread_local int current;
static _Thread_local hipError_t last;
static _Thread_local hipStreamCaptureMode mode = hipStreamCaptureModeGlobal;

static hipError_t kept(hipError_t status) { return status ? last = status : status; }

static hipError_t tell(const char* what, const uint64_t* values, int count) {
  return kept(stand_in_hook ? (hipError_t)stand_in_hook(what, values, count) : hipSuccess);
}

/* What HIP does in a call that is unsafe while any thread captures in the global mode. */
#define UNSAFE_IN_CAPTURE                                          \
  if (stand_in_capturing && mode != hipStreamCaptureModeRelaxed) { \
    ++stand_in_spoilt;                                             \
    return kept(hipErrorStreamCaptureUnsupported);                 \
  }

/* Larger buffers are only timed, and touching their pages would take most of a test's time. */
#define MOST_TOUCHED ((size_t)1 << 28)

#define U(pointer) ((uint64_t)(uintptr_t)(pointer))
#define TELL(what, ...) \
  tell(what, (uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))

const char* hipGetErrorName(hipError_t status) {
  switch (status) {
#define NAMED(name) case name: return #name;
    NAMED(hipSuccess) NAMED(hipErrorInvalidValue) NAMED(hipErrorOutOfMemory)
    NAMED(hipErrorNoDevice) NAMED(hipErrorInvalidDevice) NAMED(hipErrorNoBinaryForGpu)
    NAMED(hipErrorNotFound) NAMED(hipErrorLaunchFailure) NAMED(hipErrorStreamCaptureUnsupported)
    default: return "hipErrorUnknown";
  }
}

hipError_t hipGetLastError(void) {
  hipError_t status = last;
  last = hipSuccess;
  return status;
}

hipError_t hipRuntimeGetVersion(int* version) {
  *version = stand_in_version;
  return hipSuccess;
}

hipError_t hipGetDeviceCount(int* count) {
  *count = stand_in_devices;
  return kept(*count ? hipSuccess : hipErrorNoDevice);
}

hipError_t hipGetDevice(int* device) {
  *device = current;
  return hipSuccess;
}

hipError_t hipSetDevice(int device) {
  if (device < 0 || device >= stand_in_devices) return kept(hipErrorInvalidDevice);
  current = device;
  return hipSuccess;
}

/* From ROCm 6 on, the header renames this function and its struct. */
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  if (device < 0 || device >= stand_in_devices) return kept(hipErrorInvalidDevice);
  memset(properties, 0x55, sizeof *properties);
  strcpy(properties->name, stand_in_name);
  strcpy(properties->gcnArchName, stand_in_arch);
  properties->multiProcessorCount = stand_in_units;
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  if (device < 0 || device >= stand_in_devices) return kept(hipErrorInvalidDevice);
  *value = stand_in_revision;
  return attribute == hipDeviceAttributeAsicRevision ? hipSuccess : kept(hipErrorInvalidValue);
}

hipError_t hipMalloc(void** pointer, size_t size) {
  UNSAFE_IN_CAPTURE
  if (size > (size_t)1 << 32 || !(*pointer = malloc(size))) return kept(hipErrorOutOfMemory);
  if (size < MOST_TOUCHED) memset(*pointer, 0xFF, size);
  return TELL("allocate", U(*pointer), size);
}

hipError_t hipFree(void* pointer) {
  UNSAFE_IN_CAPTURE
  hipError_t status = TELL("free", U(pointer));
  if (!status) free(pointer);
  return status;
}

hipError_t hipMemcpyAsync(void* to, const void* from, size_t size, hipMemcpyKind kind,
                          hipStream_t stream) {
  int inside = kind == hipMemcpyDeviceToDevice;
  if (stream || !(inside || kind == hipMemcpyHostToDevice || kind == hipMemcpyDeviceToHost))
    return kept(hipErrorInvalidValue);
  hipError_t status = TELL("touch", kind == hipMemcpyHostToDevice ? U(to) : U(from), size);
  if (!status && inside) status = TELL("touch", U(to), size);
  if (!status) memcpy(to, from, size);
  return status;
}

hipError_t hipMemsetAsync(void* to, int value, size_t size, hipStream_t stream) {
  hipError_t status = TELL("fill", U(to), size, U(stream));
  if (!status && size < MOST_TOUCHED) memset(to, value, size);
  return status;
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  UNSAFE_IN_CAPTURE
  *module = malloc(1);
  return TELL("load", U(*module), U(image), current);
}

hipError_t hipModuleUnload(hipModule_t module) {
  UNSAFE_IN_CAPTURE
  return TELL("unload", U(module));
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  *function = malloc(1);
  return TELL("find", U(*function), U(module), U(name));
}

static _Thread_local unsigned cluster[3] = {1, 1, 1};

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned gx, unsigned gy, unsigned gz,
                                 unsigned bx, unsigned by, unsigned bz, unsigned lds,
                                 hipStream_t stream, void** parameters, void** extra) {
  if (parameters || !extra || extra[0] != HIP_LAUNCH_PARAM_BUFFER_POINTER ||
      extra[2] != HIP_LAUNCH_PARAM_BUFFER_SIZE || extra[4] != HIP_LAUNCH_PARAM_END ||
      !(gx && gy && gz && bx && by && bz))
    return kept(hipErrorInvalidValue);
  return TELL("launch", U(function), current, U(stream), U(extra[1]), *(size_t*)extra[3], lds,
              gx, gy, gz, bx, by, bz, cluster[0], cluster[1], cluster[2]);
}

#if HIP_VERSION_MAJOR >= 7
/* These headers do not name hipLaunchAttributeClusterDimension yet. Triton's driver gives it as 4. */
hipError_t hipDrvLaunchKernelEx(const HIP_LAUNCH_CONFIG* c, hipFunction_t function,
                                void** parameters, void** extra) {
  if (c->numAttrs != 1 || (int)c->attrs[0].id != 4) return kept(hipErrorInvalidValue);
  memcpy(cluster, c->attrs[0].val.pad, sizeof cluster);
  hipError_t status = hipModuleLaunchKernel(function, c->gridDimX, c->gridDimY, c->gridDimZ,
                                            c->blockDimX, c->blockDimY, c->blockDimZ,
                                            c->sharedMemBytes, c->hStream, parameters, extra);
  cluster[0] = cluster[1] = cluster[2] = 1;
  return status;
}
#endif

hipError_t hipStreamSynchronize(hipStream_t stream) { return TELL("synchronise", U(stream)); }

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* status) {
  int active = stream && stream == stand_in_capturing;
  *status = active ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
  return hipSuccess;
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* other) {
  hipStreamCaptureMode before = mode;
  mode = *other;
  *other = before;
  return hipSuccess;
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
  return flags ? kept(hipErrorInvalidValue) : TELL("wait", U(stream), U(event));
}

hipError_t hipEventCreate(hipEvent_t* event) {
  *event = calloc(1, sizeof(double));
  return hipSuccess;
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  *(double*)event = stand_in_clock_us;
  return TELL("record", U(event), U(stream));
}

hipError_t hipEventSynchronize(hipEvent_t event) { return TELL("reach", U(event)); }

hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t stop) {
  *milliseconds = (float)((*(double*)stop - *(double*)start) / 1000);
  return hipSuccess;
}

hipError_t hipEventDestroy(hipEvent_t event) {
  hipError_t status = TELL("forget", U(event));
  free(event);
  return status;
}
