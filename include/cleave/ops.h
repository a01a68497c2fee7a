// Single tensor operations, for the work before and after a model.
//
// Each runs in a one-operator session that is made on first use, and then shared by all calls with the same operator,
// attributes and element types, whatever their sizes. All are safe from several threads, and throw Error.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cleave/array.h"

namespace cleave::ops {

struct Settings {
  // "cpu", "cuda", "cuda:N" or "webgpu". Arrays stay in the host's memory.
  std::string device = "cpu";
  // 0 for one on each core.
  int threads = 0;
};

// For all later calls. It drops the sessions made so far.
CLEAVE_API void configure(const Settings& settings);
CLEAVE_API size_t session_count();

using Attribute = std::variant<int64_t, double, std::string, std::vector<int64_t>, std::vector<double>,
                               std::vector<std::string>, Array>;

// Any operator of ONNX's opset 22, or "domain.Name" for one of ONNX Runtime's own. An empty input is omitted. With an
// `output_count` of 0, it gives as many outputs as the operator must.
CLEAVE_API std::vector<Array> op(const std::string& name, const std::vector<std::optional<Array>>& inputs,
                                 const std::map<std::string, Attribute>& attributes = {}, size_t output_count = 0);

struct Interpolation {
  // One of the two, with an entry for each axis after the second.
  std::vector<int64_t> size;
  std::vector<double> scale_factor;
  // "nearest", "bilinear" (also "linear" and "trilinear") or "bicubic".
  std::string mode = "nearest";
  bool align_corners = false;
  bool antialias = false;
};

// As torch.nn.functional.interpolate.
CLEAVE_API Array interpolate(const Array& images, const Interpolation& how);

// As numpy.matmul.
CLEAVE_API Array matmul(const Array& left, const Array& right);

// As numpy.fft.rfft. The result is complex.
CLEAVE_API Array rfft(const Array& signal, std::optional<int64_t> length = std::nullopt, int64_t axis = -1);

struct Framing {
  int64_t n_fft = 0;
  // By default a quarter of `n_fft`.
  std::optional<int64_t> hop_length;
  // A shorter one is centred. By default all ones.
  std::optional<Array> window;
  // Pads both ends by reflection, so that frame t is centred on sample t * hop_length.
  bool center = true;
};

// As torch.stft, for a real signal [samples] or [batch, samples]. The result is complex: [..., frequencies, frames].
CLEAVE_API Array stft(const Array& signal, const Framing& framing);

struct TopK {
  Array values;
  Array indices;
};

// Sorted, and among equals by index.
CLEAVE_API TopK top_k(const Array& array, int64_t k, int64_t axis = -1, bool largest = true);

// As start:end:step in NumPy, along `axes`, which are by default the first ones.
CLEAVE_API Array slice(const Array& array, const std::vector<int64_t>& starts, const std::vector<int64_t>& ends,
                       const std::vector<int64_t>& axes = {}, const std::vector<int64_t>& steps = {});

}  // namespace cleave::ops
