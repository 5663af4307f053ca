// The extension's entry points. They take addresses, not tensors, and so need none of torch's headers.
#pragma once

#include <string>

#include "rows.h"

enum class Dtype { float16, bfloat16, float32, float64 };

// Where a job runs: on this CUDA device and stream, or on the host if `device` is negative.
struct Queue {
  int device;
  uintptr_t stream;
};

void gather_rows(Layout layout, uintptr_t states, Dtype from, uintptr_t table, Dtype to, Queue queue);

// Why the kernels cannot run on `device`, such as a driver older than this runtime. Empty if they can.
std::string device_error(int device);
