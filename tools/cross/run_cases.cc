// Runs the kernel tests' cases, as KernelCase exports them, with nothing but ONNX Runtime and the kernel library.
//
//   run_cases libcleave_ops.so FOLDER
#include <onnxruntime_cxx_api.h>

#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>

namespace {

namespace fs = std::filesystem;

// The file holds the tolerance, and then the elements of all outputs, as doubles.
std::vector<double> read_expectation(const fs::path& path) {
  std::vector<double> numbers(fs::file_size(path) / sizeof(double));
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(numbers.data()), std::ssize(numbers) * 8);
  return numbers;
}

template <class Element>
std::vector<float> widened(const Ort::Value& tensor) {
  const auto* first = tensor.GetTensorData<Element>();
  std::vector<float> floats(tensor.GetTensorTypeAndShapeInfo().GetElementCount());
  for (size_t i = 0; i < floats.size(); ++i) floats[i] = static_cast<float>(first[i]);
  return floats;
}

std::vector<float> floats_of(const Ort::Value& tensor) {
  switch (tensor.GetTensorTypeAndShapeInfo().GetElementType()) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8:
      return widened<uint8_t>(tensor);
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16:
      return widened<Ort::Float16_t>(tensor);
    default:
      return widened<float>(tensor);
  }
}

bool agrees(const float* actual, const double* expected, size_t count, double tolerance) {
  double largest = 0;
  for (size_t i = 0; i < count; ++i)
    largest = std::isfinite(expected[i]) ? std::max(largest, std::abs(expected[i])) : largest;
  for (size_t i = 0; i < count; ++i) {
    const bool is_same = actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]));
    if (!is_same && !(std::abs(actual[i] - expected[i]) <= tolerance * largest)) return false;
  }
  return true;
}

bool passes(const Ort::Env& environment, const fs::path& library, const fs::path& model) {
  Ort::SessionOptions options;
  options.SetGraphOptimizationLevel(ORT_DISABLE_ALL).SetIntraOpNumThreads(2).RegisterCustomOpsLibrary(library.c_str());
  options.AddConfigEntry("session.intra_op.allow_spinning", "0");
  Ort::Session session(environment, model.c_str(), options);
  const std::vector<double> expected = read_expectation(fs::path(model).replace_extension(".expected"));
  size_t done = 1;
  for (const std::string& output : session.GetOutputNames()) {
    const char* name = output.c_str();
    const std::vector<Ort::Value> results = session.Run({}, nullptr, nullptr, 0, &name, 1);
    const size_t count = results[0].GetTensorTypeAndShapeInfo().GetElementCount();
    if (done + count > expected.size()) return false;
    if (!agrees(floats_of(results[0]).data(), expected.data() + done, count, expected[0])) return false;
    done += count;
  }
  return done == expected.size();
}

}  // namespace

int main(int count, char** words) {
  if (count != 3) return 2;
  const Ort::Env environment(ORT_LOGGING_LEVEL_ERROR);
  int cases = 0;
  int failures = 0;
  for (const fs::path& model : fs::directory_iterator(words[2])) {
    if (model.extension() != ".onnx") continue;
    ++cases;
    if (passes(environment, words[1], model)) continue;
    ++failures;
    std::cout << model.stem().string() << " differs\n";
  }
  std::cout << cases - failures << " of " << cases << " cases pass\n";
  return failures == 0 && cases > 0 ? 0 : 1;
}
