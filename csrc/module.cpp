// The Python module prescient_fast._extract. Its one caller, ops/extract.py, checks the tensors.
#include <pybind11/pybind11.h>

#include "extract.h"

namespace py = pybind11;

PYBIND11_MODULE(_extract, module) {
  py::enum_<Dtype>(module, "Dtype")
      .value("float16", Dtype::float16)
      .value("bfloat16", Dtype::bfloat16)
      .value("float32", Dtype::float32)
      .value("float64", Dtype::float64);
  py::class_<Queue>(module, "Queue").def(py::init<int, uintptr_t>());
  py::class_<Layout>(module, "Layout")
      .def(py::init([](int64_t steps, int64_t batch, int64_t step_stride, int64_t sequence_stride,
                       uintptr_t starts, uintptr_t lengths, int64_t rows, int64_t width) {
        return Layout{steps, batch, step_stride, sequence_stride, reinterpret_cast<int64_t*>(starts),
                      reinterpret_cast<int64_t*>(lengths), rows, width};
      }));

  using WithoutGil = py::call_guard<py::gil_scoped_release>;
  module.def("gather_rows", &gather_rows, WithoutGil());
  module.def("device_error", &device_error);
}
