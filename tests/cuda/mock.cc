// A CUDA runtime with no GPU behind it. Memory is the host's and kernels do nothing, so ONNX Runtime's real CUDA
// provider places nodes, checks their inputs and picks kernels. The values that come out mean nothing. Whatever the
// provider calls and this file does not define returns 0.
//
// MOCK_CUDA_SM is the device's compute capability, 80 by default. MOCK_CUDA_LOG names a file for notable calls.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

// The toolkit's compiler would bring these.
#define __device_builtin__
#define __host__
#define __device__
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__(n) __align__(n)
#include "driver_types.h"

namespace {

constexpr int kThreadsInABlock = 1024;
constexpr int kLargestGridSide = 65535;
constexpr int kMultiprocessors = 108;
constexpr int kSharedBytes = 163 << 10;
constexpr size_t kDeviceBytes = size_t{16} << 30;

struct Launch {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  void* stream;
};

thread_local Launch pending;
thread_local int last_error;

int capability() {
  const char* chosen = std::getenv("MOCK_CUDA_SM");
  return chosen != nullptr ? std::atoi(chosen) : 80;
}

void log_line(const std::string& line) {
  const char* path = std::getenv("MOCK_CUDA_LOG");
  std::FILE* file = path != nullptr ? std::fopen(path, "a") : nullptr;
  if (file == nullptr) return;
  std::fprintf(file, "%s\n", line.c_str());
  std::fclose(file);
}

// Checks the sizes as a driver would.
int launch(dim3 grid, dim3 block) {
  const uint64_t threads = uint64_t{block.x} * block.y * block.z;
  const bool is_empty = grid.x == 0 || grid.y == 0 || grid.z == 0 || threads == 0;
  const bool is_too_large =
      grid.y > kLargestGridSide || grid.z > kLargestGridSide || block.z > 64 || threads > kThreadsInABlock;
  if (!is_empty && !is_too_large) return 0;
  return last_error = cudaErrorInvalidConfiguration;
}

int allocate(void** pointer, size_t bytes) {
  constexpr size_t kAlignment = 256;
  *pointer = std::aligned_alloc(kAlignment, (bytes / kAlignment + 1) * kAlignment);
  // A large block is fresh from the system, and its pages cost nothing until they are touched.
  if (bytes < 64 << 20) std::memset(*pointer, 0, bytes);
  return 0;
}

int release(void* pointer) {
  std::free(pointer);
  return 0;
}

int make_handle(void** handle) {
  *handle = std::calloc(1, 64);
  return 0;
}

int copy(void* to, const void* from, size_t bytes) {
  std::memmove(to, from, bytes);
  return 0;
}

int fill(void* to, int byte, size_t bytes) {
  std::memset(to, byte, bytes);
  return 0;
}

template <class T, class Value>
int give(T* result, Value value) {
  *result = value;
  return 0;
}

}  // namespace

extern "C" {

void** __cudaRegisterFatBinary(void*) {
  static void* handle;
  return &handle;
}
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void* stream) {
  return give(&pending, Launch{grid, block, shared_bytes, stream});
}
int __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void** stream) {
  *grid = pending.grid;
  *block = pending.block;
  *shared_bytes = pending.shared_bytes;
  return give(stream, pending.stream);
}
int __cudaGetKernel(const void** kernel, const void* function) { return give(kernel, function); }
int __cudaLaunchKernel(const void*, dim3 grid, dim3 block) { return launch(grid, block); }
int cudaLaunchKernel(const void*, dim3 grid, dim3 block) { return launch(grid, block); }
int cudaLaunchHostFunc(void*, void (*function)(void*), void* data) {
  function(data);
  return 0;
}

int cudaGetLastError() {
  const int error = last_error;
  last_error = 0;
  return error;
}
int cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorString(int) { return "invalid configuration argument"; }
const char* cudaGetErrorName(int) { return "cudaErrorInvalidConfiguration"; }

int cudaGetDevice(int* device) { return give(device, 0); }
int cudaGetDeviceCount(int* count) { return give(count, 1); }
int cudaDriverGetVersion(int* version) { return give(version, MOCK_CUDA_VERSION); }
int cudaRuntimeGetVersion(int* version) { return give(version, MOCK_CUDA_VERSION); }
int cudaMemGetInfo(size_t* unused, size_t* total) { return give(unused, *total = kDeviceBytes); }
int cudaGetDeviceProperties(cudaDeviceProp* device, int) {
  std::memset(device, 0, sizeof *device);
  std::strcpy(device->name, "mock");
  device->major = capability() / 10;
  device->minor = capability() % 10;
  device->warpSize = 32;
  device->multiProcessorCount = kMultiprocessors;
  device->totalGlobalMem = kDeviceBytes;
  device->maxThreadsPerBlock = device->maxThreadsDim[0] = device->maxThreadsDim[1] = kThreadsInABlock;
  device->maxThreadsDim[2] = 64;
  device->maxThreadsPerMultiProcessor = 2 * kThreadsInABlock;
  device->sharedMemPerBlock = 48 << 10;
  device->sharedMemPerBlockOptin = device->sharedMemPerMultiprocessor = kSharedBytes;
  device->maxGridSize[0] = INT32_MAX;
  device->maxGridSize[1] = device->maxGridSize[2] = kLargestGridSide;
  return 0;
}
int cudaDeviceGetAttribute(int* value, int attribute, int) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
      return give(value, capability() / 10);
    case cudaDevAttrComputeCapabilityMinor:
      return give(value, capability() % 10);
    case cudaDevAttrMultiProcessorCount:
      return give(value, kMultiprocessors);
    case cudaDevAttrMaxGridDimX:
      return give(value, INT32_MAX);
    case cudaDevAttrWarpSize:
      return give(value, 32);
    case cudaDevAttrMaxThreadsPerBlock:
      return give(value, kThreadsInABlock);
    default:
      return give(value, kSharedBytes);
  }
}
int cudaFuncGetAttributes(cudaFuncAttributes* attributes) {
  std::memset(attributes, 0, sizeof *attributes);
  attributes->ptxVersion = attributes->binaryVersion = capability();
  attributes->maxThreadsPerBlock = kThreadsInABlock;
  return 0;
}
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks) { return give(blocks, 2); }

int cudaMalloc(void** pointer, size_t bytes) { return allocate(pointer, bytes); }
int cudaMallocHost(void** pointer, size_t bytes) { return allocate(pointer, bytes); }
int cudaHostAlloc(void** pointer, size_t bytes) { return allocate(pointer, bytes); }
int cudaFree(void* pointer) { return release(pointer); }
int cudaFreeHost(void* pointer) { return release(pointer); }
int cudaMemcpy(void* to, const void* from, size_t bytes) { return copy(to, from, bytes); }
int cudaMemcpyAsync(void* to, const void* from, size_t bytes) { return copy(to, from, bytes); }
int cudaMemset(void* to, int byte, size_t bytes) { return fill(to, byte, bytes); }
int cudaMemsetAsync(void* to, int byte, size_t bytes) { return fill(to, byte, bytes); }

int cudaStreamIsCapturing(void*, int* status) { return give(status, 0); }
int cudaStreamCreate(void** stream) { return make_handle(stream); }
int cudaStreamCreateWithFlags(void** stream) { return make_handle(stream); }
int cudaStreamCreateWithPriority(void** stream) { return make_handle(stream); }
int cudaEventCreate(void** event) { return make_handle(event); }
int cudaEventCreateWithFlags(void** event) { return make_handle(event); }

// TensorRT's attention kernels go through the driver. The first pair of equal halves among their parameters is the
// scale.
int cuModuleLoadData(void** module) { return make_handle(module); }
int cuModuleGetFunction(void** function) { return make_handle(function); }
int cuLaunchKernel(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*,
                   void** parameters) {
  const auto* halves = static_cast<const uint16_t*>(parameters[0]);
  for (int i = 0; i < 64; i += 2) {
    const bool is_positive_and_normal = halves[i] > 0x400 && halves[i] < 0x7c00;
    if (halves[i] != halves[i + 1] || !is_positive_and_normal) continue;
    log_line("scale " + std::to_string(std::ldexp(1024 + (halves[i] & 1023), (halves[i] >> 10) - 25)));
    break;
  }
  return 0;
}

int cublasCreate_v2(void** handle) { return make_handle(handle); }
int cublasLtCreate(void** handle) { return make_handle(handle); }
int cublasSetMathMode(void*, int mode) {
  constexpr int kTf32 = 3;
  if (mode == kTf32) log_line("tf32");
  return 0;
}

int cudnnCreate(void** handle) { return make_handle(handle); }
size_t cudnnGetVersion() { return 91000; }
const char* cudnnGetErrorString(int) { return "mock"; }
void cudnnGetLastErrorString(char* text, size_t) { *text = 0; }
int cudnnBackendCreateDescriptor(int, void** descriptor) { return make_handle(descriptor); }
// There is one engine, with no knobs and no notes, and every integer is 0.
int cudnnBackendGetAttribute(void*, int name, int type, int64_t room, int64_t* count, void* result) {
  enum { kInt64 = 3, kInt32 = 23 };
  enum { kKnobChoices = 302, kKnobs = 1302, kNumericalNotes = 1303, kBehaviourNotes = 1305 };
  if (result != nullptr && room > 0 && (type == kInt64 || type == kInt32)) fill(result, 0, type == kInt64 ? 8 : 4);
  const bool is_empty = name == kKnobChoices || name == kKnobs || name == kNumericalNotes || name == kBehaviourNotes;
  if (count != nullptr) *count = is_empty ? 0 : 1;
  return 0;
}
}
