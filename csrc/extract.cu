// Runs the job of rows.h, on a GPU or on the host.
#include "extract.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <stdexcept>

namespace {

constexpr int kLanes = 32;  // one warp to a slot, so that its loads and stores coalesce
constexpr int kWarps = 8;
constexpr int64_t kMaxBlocks = 1 << 16;

template <class Job>
__global__ void run_slots(Job job) {
  const int64_t stride = int64_t(gridDim.x) * kWarps;
  for (int64_t slot = int64_t(blockIdx.x) * kWarps + threadIdx.y; slot < job.layout.slots(); slot += stride)
    job(slot, threadIdx.x, kLanes);
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

// Makes a device current for a while. This runtime is not torch's, but they share that setting.
class OnDevice {
 public:
  explicit OnDevice(int device) : device_(device) {
    check(cudaGetDevice(&before_));
    if (before_ != device_) check(cudaSetDevice(device_));
  }
  ~OnDevice() {
    if (before_ != device_) cudaSetDevice(before_);
  }

 private:
  int device_, before_ = 0;
};

template <class Job>
void run(const Job job, Queue queue) {
  const int64_t slots = job.layout.slots();
  if (queue.device < 0 || slots == 0) {
    for (int64_t slot = 0; slot < slots; ++slot) job(slot, 0, 1);
    return;
  }
  const OnDevice current(queue.device);
  const auto blocks = unsigned(std::min((slots + kWarps - 1) / kWarps, kMaxBlocks));
  run_slots<<<blocks, dim3(kLanes, kWarps), 0, reinterpret_cast<cudaStream_t>(queue.stream)>>>(job);
  check(cudaGetLastError());
}

// Calls `use` with `address` as a pointer to `dtype`.
template <class Use>
void with_pointer(uintptr_t address, Dtype dtype, Use use) {
  switch (dtype) {
    case Dtype::float16: return use(reinterpret_cast<__half*>(address));
    case Dtype::bfloat16: return use(reinterpret_cast<__nv_bfloat16*>(address));
    case Dtype::float32: return use(reinterpret_cast<float*>(address));
    case Dtype::float64: return use(reinterpret_cast<double*>(address));
  }
}

template <class From, class To>
void gather_typed(Layout layout, const From* states, To* table, Queue queue) {
  run(GatherRows<From, To>{layout, states, table}, queue);
}

}  // namespace

void gather_rows(Layout layout, uintptr_t states, Dtype from, uintptr_t table, Dtype to, Queue queue) {
  with_pointer(states, from, [&](auto* source) {
    with_pointer(table, to, [&](auto* target) { gather_typed(layout, source, target, queue); });
  });
}

std::string device_error(int device) {
  try {
    const OnDevice current(device);
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, run_slots<GatherRows<float, float>>));
    return "";
  } catch (const std::runtime_error& error) {
    cudaGetLastError();  // or a launch on another device would report it
    return error.what();
  }
}
