// Fourier transforms, short-time transforms and their windows.
#include <cmath>
#include <numbers>

#include "aten/complex.h"
#include "aten/families.h"

namespace cleave::aten {
namespace {

using std::numbers::pi;

// Up to this length a transform is a matrix product, which every target runs, and runs faster than ONNX Runtime's DFT.
constexpr int64_t kLongestMatrix = 2048;

enum class Kind : uint8_t { kComplex, kFromReal, kToReal };
// As ATen numbers them.
enum Scaling : uint8_t { kUnscaled, kByRootOfLength, kByLength };

struct Transform {
  Kind kind;
  bool is_inverse;
  int64_t scaling;
};

// Crops the last axis, or extends it with zeros.
Complex with_length(const Complex& x, Expr length) {
  return x.map([&](Expr part) { return pad(part, {0}, {length - part.size(-1)}); });
}

Complex transform_by_matrices(const Complex& x, int64_t length, int64_t count, bool is_inverse) {
  const int64_t rows = x.real.fixed_size(-1);
  std::vector<double> cosines(rows * count);
  std::vector<double> sines(rows * count);
  for (int64_t i = 0; i < rows * count; ++i) {
    const int64_t steps = (i / count) * (i % count) % length;
    const double angle = (is_inverse ? 2 : -2) * pi * static_cast<double>(steps) / static_cast<double>(length);
    cosines[i] = std::cos(angle);
    // A real signal's first and middle bins are exactly real, which decides their angles.
    sines[i] = 2 * steps % length == 0 ? 0 : std::sin(angle);
  }
  const Expr cosine = constant(Tensor::of_doubles(x.real.dtype(), {rows, count}, cosines));
  const Expr sine = constant(Tensor::of_doubles(x.real.dtype(), {rows, count}, sines));
  if (!x.imaginary) return {matmul(x.real, cosine), matmul(x.real, sine)};
  return {matmul(x.real, cosine) - matmul(x.imaginary, sine), matmul(x.real, sine) + matmul(x.imaginary, cosine)};
}

// In double precision, since ONNX Runtime loses several digits at lengths that are not powers of two.
Complex transform_by_operator(const Complex& x, Expr length, Expr count, bool is_inverse) {
  const Expr pairs = with_length(x, length).pairs().to(DType::kF64);
  const Expr lines = reshape(pairs, {product_of(pairs.sizes(0, pairs.rank() - 2)), length, 2});
  Expr spectra = emit("DFT", {lines, Expr(), Expr(1).value()}, {{attr::kInverse, is_inverse}});
  if (is_inverse) spectra = spectra * length;
  return Complex::of_pairs(slice(reshape_like(spectra, pairs), -2, 0, count).to(x.real.dtype()));
}

// Along the last axis. `length` is that of the signal.
Complex transform_last_axis(Complex x, Expr length, const Transform& transform) {
  if ((length < 1).is(1)) fail("it transforms {} points", *length.known());
  const Expr half = floor_divide(length, 2) + 1;
  x = with_length(x, transform.kind == Kind::kToReal ? half : length);
  if (transform.kind == Kind::kToReal) {
    // All bins but the first and the middle one also stand for their mirror images.
    const Expr bin = arange(half);
    const Expr copies = where(equal(bin, 0) | equal(bin * 2, length), 1, 2).to(x.real.dtype());
    x = x.map([&](Expr part) { return part * copies; });
  }
  const Expr count = transform.kind == Kind::kFromReal ? half : length;
  const auto fixed = length.known_integer();
  if (fixed && *fixed <= kLongestMatrix && x.real.dim(-1).is_constant()) {
    x = transform_by_matrices(x, *fixed, count.known_integer().value(), transform.is_inverse);
  } else {
    x = transform_by_operator(x, length, count, transform.is_inverse);
  }
  if (transform.kind == Kind::kToReal) x.imaginary = {};
  if (transform.scaling == kUnscaled) return x;
  return x.map([&](Expr part) { return part / (transform.scaling == kByLength ? length : sqrt(length)); });
}

// The last of the axes is the one that is halved. A length of None or -1 follows from the input's size.
Expr transform_axes(Complex x, const Ints& axes, const Exprs& lengths, const Transform& transform) {
  if (axes.empty() || lengths.size() != axes.size()) fail("it has {} lengths for {} axes", lengths.size(), axes.size());
  for (size_t step = 0; step < axes.size(); ++step) {
    const size_t i = transform.kind == Kind::kToReal ? step : axes.size() - 1 - step;
    const Kind kind = i + 1 == axes.size() ? transform.kind : Kind::kComplex;
    const Expr size = x.real.size(axes[i]);
    const Expr natural = kind == Kind::kToReal ? (size - 1) * 2 : size;
    x = x.map([&](Expr part) { return move_axis(part, axes[i], -1); });
    x = transform_last_axis(x, lengths[i] && !lengths[i].is(-1) ? lengths[i] : natural,
                            {kind, transform.is_inverse, transform.scaling});
    x = x.map([&](Expr part) { return move_axis(part, -1, axes[i]); });
  }
  return transform.kind == Kind::kToReal ? x.real : x.pairs();
}

// The functions of torch.fft. Without `dim` they take the last kRank axes, or all if that is 0.
template <Kind kKind, bool kIsInverse, int64_t kRank>
Expr fft(const Call& c) {
  const Complex x = Complex::of(c);
  Exprs lengths = c.numbers("s");
  const int64_t count = kRank > 0 ? kRank : lengths.empty() ? x.real.rank() : std::ssize(lengths);
  const Ints axes = c.has("dim") ? c.ints("dim") : iota(-count, 0);
  if (lengths.empty()) lengths.resize(axes.size());
  const std::string& norm = c.text("norm");
  const Scaling scaling = norm == "ortho" ? kByRootOfLength : (norm == "forward") != kIsInverse ? kByLength : kUnscaled;
  return transform_axes(x, axes, lengths, {kKind, kIsInverse, scaling});
}

// Those of Core ATen.
Expr core_fft(const Call& c, Kind kind, bool is_inverse, Expr last_length = {}) {
  const Ints axes = c.ints("dim");
  const Exprs lengths = spliced(Exprs(axes.size()), -1, {last_length});
  return transform_axes(Complex::of(c), axes, lengths, {kind, is_inverse, c.integer("normalization")});
}

Expr shift_spectrum(const Call& c, bool is_inverse) {
  Expr x = c.self();
  for (const int64_t axis : c.axes()) {
    const Expr cut = floor_divide(x.size(axis) + (is_inverse ? 0 : 1), 2);
    x = reshape_like(concat({slice(x, axis, cut, {}), slice(x, axis, 0, cut)}, axis), x);
  }
  return x;
}

Expr frequencies(const Call& c, Expr bins) {
  return (bins.to(DType::kF64) / (c["n"] * c["d"])).to(c.dtype_or(DType::kF32));
}

Expr hop_of(const Call& c) { return c.has("hop_length") ? c["hop_length"] : floor_divide(c["n_fft"], 4); }

// In the middle of a frame.
Expr taper_of(const Call& c, DType type) {
  if (c.argument("window").is_complex) fail("its window is complex");
  const Expr window = c.has("window") ? c["window"] : full({c[c.has("win_length") ? "win_length" : "n_fft"]}, 1, type);
  const Expr margin = c["n_fft"] - window.size(0);
  return pad(window, {floor_divide(margin, 2)}, {margin - floor_divide(margin, 2)});
}

// [frames, n_fft]: where each frame's samples lie in the signal.
Expr frame_places(const Call& c, Expr frames) { return unsqueeze(arange(frames) * hop_of(c), 1) + arange(c["n_fft"]); }

Expr short_time_transform(const Call& c) {
  if (c.has("align_to_window") && c.flag("align_to_window")) fail("align_to_window is not supported");
  const Complex signal = Complex::of(c);
  const Expr places = frame_places(c, floor_divide(signal.real.size(-1) - c["n_fft"], hop_of(c)) + 1);
  const Complex frames = signal.map([&](Expr part) { return take(part, -1, places) * taper_of(c, part.dtype()); });
  const bool is_one_sided = c.has("onesided") ? c.flag("onesided") : !signal.imaginary;
  const Transform transform{is_one_sided ? Kind::kFromReal : Kind::kComplex, false,
                            c.flag("normalized") ? kByRootOfLength : kUnscaled};
  return transpose(transform_last_axis(frames, c["n_fft"], transform).pairs(), -3, -2);
}

// Adds up the frames where they overlap, and divides by the squared windows added up likewise.
Expr inverse_short_time_transform(const Call& c) {
  if (c.flag("return_complex")) fail("it cannot return a complex signal");
  const Complex spectra = Complex::of(c).map([](Expr part) { return transpose(part, -2, -1); });
  const Transform transform{Kind::kToReal, true, c.flag("normalized") ? kByRootOfLength : kByLength};
  const Expr window = taper_of(c, spectra.real.dtype());
  const Expr count = spectra.real.size(-2);
  const Expr total = c["n_fft"] + hop_of(c) * (count - 1);
  const auto overlap_and_add = [&](Expr frames) {
    const Expr silence = full(frames.sizes(0, frames.rank() - 2) + Exprs{total}, 0, frames.dtype());
    return scatter_slices(silence, -1, flatten(frame_places(c, count)), flatten(frames, -2, -1), "add");
  };
  const Expr sums = overlap_and_add(transform_last_axis(spectra, c["n_fft"], transform).real * window);
  const Expr signal = sums / overlap_and_add(expand(window * window, {count, c["n_fft"]}));
  const Expr margin = c.flag("center") ? floor_divide(c["n_fft"], 2) : 0;
  return with_length({slice(signal, -1, margin, {})}, c.has("length") ? c["length"] : total - margin * 2).real;
}

// `shape` gives the window's height at each share of its length.
Expr make_window(const Call& c, const std::function<Expr(Expr)>& shape) {
  const Expr length = c["window_length"];
  const Expr shares = arange(length).to(DType::kF64) / maximum(length - (c.flag("periodic") ? 0 : 1), 1);
  return where(equal(length, 1), 1, shape(shares)).to(c.dtype_or(DType::kF32));
}

Expr cosine_window(const Call& c, double level, double first, double second = 0) {
  return make_window(c, [&](Expr share) {
    return level - first * emit(op::Cos, {share * (2 * pi)}) + second * emit(op::Cos, {share * (4 * pi)});
  });
}

// A ratio of Bessel functions, by their power series. Its terms shrink quickly once their index has passed beta.
Expr kaiser_window(const Call& c) {
  constexpr double kLargestBeta = 256;
  const double beta = std::fabs(c.real("beta"));
  if (std::isnan(beta) || beta > kLargestBeta) fail("its beta is above {}", kLargestBeta);
  return make_window(c, [&](Expr share) {
    const Expr quarter_square = share * (1 - share) * (beta * beta);
    Expr series = 1.0;
    for (int k = static_cast<int>(beta) + 16; k > 0; --k) series = series * quarter_square / (k * k) + 1;
    return series / std::cyl_bessel_i(0.0, beta);
  });
}

}  // namespace

#define FFT "(self, s|n?, dim?, norm?)"

Lowerings spectra_lowerings() {
  using enum Kind;
  return {
      {"fft_fft" FFT, fft<kComplex, false, 1>, kTakesComplex},
      {"fft_fft2" FFT, fft<kComplex, false, 2>, kTakesComplex},
      {"fft_fftn" FFT, fft<kComplex, false, 0>, kTakesComplex},
      {"fft_ifft" FFT, fft<kComplex, true, 1>, kTakesComplex},
      {"fft_ifft2" FFT, fft<kComplex, true, 2>, kTakesComplex},
      {"fft_ifftn" FFT, fft<kComplex, true, 0>, kTakesComplex},
      {"fft_rfft" FFT, fft<kFromReal, false, 1>, kTakesComplex},
      {"fft_rfft2" FFT, fft<kFromReal, false, 2>, kTakesComplex},
      {"fft_rfftn" FFT, fft<kFromReal, false, 0>, kTakesComplex},
      {"fft_irfft" FFT, fft<kToReal, true, 1>, kTakesComplex},
      {"fft_irfft2" FFT, fft<kToReal, true, 2>, kTakesComplex},
      {"fft_irfftn" FFT, fft<kToReal, true, 0>, kTakesComplex},
      {"fft_hfft" FFT, fft<kToReal, false, 1>, kTakesComplex},
      {"fft_ihfft" FFT, fft<kFromReal, true, 1>, kTakesComplex},
      {"_fft_c2c(self, dim, normalization, forward)",
       [](const Call& c) { return core_fft(c, kComplex, !c.flag("forward")); }, kTakesComplex},
      {"_fft_r2c(self, dim, normalization, onesided)",
       [](const Call& c) { return core_fft(c, c.flag("onesided") ? kFromReal : kComplex, false); }, kTakesComplex},
      {"_fft_c2r(self, dim, normalization, last_dim_size)",
       [](const Call& c) { return core_fft(c, kToReal, true, c["last_dim_size"]); }, kTakesComplex},
      {"fft_fftshift(self, dim?)", [](const Call& c) { return shift_spectrum(c, false); }},
      {"fft_ifftshift(self, dim?)", [](const Call& c) { return shift_spectrum(c, true); }},
      {"fft_fftfreq(n, d=1.0, dtype?)",
       [](const Call& c) {
         const Expr bins = arange(c["n"]);
         return frequencies(c, where(bins * 2 < c["n"], bins, bins - c["n"]));
       }},
      {"fft_rfftfreq(n, d=1.0, dtype?)",
       [](const Call& c) { return frequencies(c, arange(floor_divide(c["n"], 2) + 1)); }},

      {"stft.default(self, n_fft, hop_length?, win_length?, window?, normalized=False, onesided?, return_complex?, "
       "align_to_window?)",
       short_time_transform, kTakesComplex},
      {"istft(self, n_fft, hop_length?, win_length?, window?, center=True, normalized=False, onesided?, length?, "
       "return_complex=False)",
       inverse_short_time_transform, kTakesComplex},

      {"hann_window(window_length, periodic=True, dtype?)", [](const Call& c) { return cosine_window(c, 0.5, 0.5); }},
      {"hamming_window(window_length, periodic=True, alpha=0.54, beta=0.46, dtype?)",
       [](const Call& c) { return cosine_window(c, c.real("alpha"), c.real("beta")); }},
      {"blackman_window(window_length, periodic=True, dtype?)",
       [](const Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); }},
      {"bartlett_window(window_length, periodic=True, dtype?)",
       [](const Call& c) { return make_window(c, [](Expr share) { return 1 - abs(share * 2 - 1); }); }},
      {"kaiser_window(window_length, periodic=True, beta=12.0, dtype?)", kaiser_window},
  };
}

}  // namespace cleave::aten
