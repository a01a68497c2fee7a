#include "runtime/tokeniser.h"

#include "base/error.h"
#include "runtime/libraries.h"
#include "runtime/session.h"

namespace cleave {
namespace {

os::SharedLibrary open_genai() {
  // It ends the process unless it finds ONNX Runtime, so that is loaded first.
  onnxruntime_version();
  try {
    return os::SharedLibrary(genai_library_path());
  } catch (const Error& error) {
    fail("text is cut into tokens by onnxruntime-genai, which cannot be opened ({}); install cleave-ml[genai]",
         error.what());
  }
}

}  // namespace

template <class Result, class... Arguments>
Result Tokeniser::call(const char* name, Arguments... arguments) const {
  const auto function = library_.find<Result(Arguments...)>(name);
  if (function == nullptr)
    fail("{} has no function {}; install onnxruntime-genai 0.18 or later", library_.path(), name);
  return function(arguments...);
}

template <class... Arguments>
void Tokeniser::attempt(const char* name, Arguments... arguments) const {
  void* failure = call<void*>(name, arguments...);
  if (failure == nullptr) return;
  const std::string message = call<const char*>("OgaResultGetError", failure);
  call<void>("OgaDestroyResult", failure);
  fail("the tokeniser fails: {}", message);
}

Tokeniser::Tokeniser(const std::string& folder) : library_(open_genai()) {
  void* handle = nullptr;
  attempt("OgaCreateTokenizerFromPath", folder.c_str(), &handle);
  handle_.reset(handle, library_.find<void(void*)>("OgaDestroyTokenizer"));
}

Ints Tokeniser::encode(const std::string& text) const {
  void* sequences = nullptr;
  attempt("OgaCreateSequences", &sequences);
  const std::shared_ptr<void> owner(sequences, library_.find<void(void*)>("OgaDestroySequences"));
  attempt("OgaTokenizerEncode", handle_.get(), text.c_str(), sequences);
  const auto* tokens = call<const int32_t*>("OgaSequencesGetSequenceData", sequences, size_t{0});
  return {tokens, tokens + call<size_t>("OgaSequencesGetSequenceCount", sequences, size_t{0})};
}

}  // namespace cleave
