#include "compiler/translators.h"

#include <sys/stat.h>

#include "formats/mxnet/mxnet.h"
#include "formats/tensorflow/tensorflow.h"

namespace cleave {
namespace {

void refuse_relatives_of_tensorflow(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  const Bytes file = map_file(path);
  const std::string_view contents = file.text();
  // A zip archive lists its entries at its end.
  constexpr size_t kListBytes = 4096;
  const std::string_view ending = contents.substr(contents.size() - std::min(contents.size(), kListBytes));
  const bool is_archive = contents.starts_with("PK") && ending.find("model.weights.") != std::string_view::npos;
  if (is_archive || contents.starts_with("\x89HDF")) {
    fail(
        "{0} is {1}, which lists Keras' layers but has no graph. Export a SavedModel, and compile that folder:\n"
        "  keras.models.load_model(\"{0}\").export(\"saved_model\")",
        path, is_archive ? "a .keras archive" : "an HDF5 file, such as Keras saves");
  }
  if (contents.size() >= 8 && contents.substr(4, 4) == "TFL3") {
    fail(
        "{0} is a TensorFlow Lite model, which cleave does not read. Compile the SavedModel that it was made from, or "
        "convert it first:\n  python -m tf2onnx.convert --tflite {0} --output model.onnx",
        path);
  }
}

}  // namespace

std::optional<ReadResult> translate_if_recognised(const std::string& path, TranslationRequest& request) {
  refuse_relatives_of_tensorflow(path);
  const SourceOptions& options = request.source;
  const bool is_mxnet = mxnet_format::recognises(path);
  const bool is_tensorflow = !is_mxnet && tensorflow_format::recognises(path);
  if (!is_mxnet && !options.params.empty()) fail("--params is for MXNet, and {} is not one of its graphs", path);
  if (!is_tensorflow && (!options.checkpoint.empty() || !options.tags.empty() || !options.signature.empty())) {
    fail("--checkpoint, --tags and --signature are for TensorFlow, and {} is not one of its graphs", path);
  }
  if (!is_tensorflow && !options.collapse.empty())
    fail("custom operations are for TensorFlow, and {} is not one of its graphs", path);
  if (is_mxnet) return mxnet_format::read(path, request);
  if (is_tensorflow) return tensorflow_format::read(path, request);
  return std::nullopt;
}

}  // namespace cleave
