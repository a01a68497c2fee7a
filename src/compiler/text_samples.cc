#include "compiler/text_samples.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <filesystem>

#include "base/text_file.h"
#include "compiler/files.h"
#include "compiler/genai_folder.h"
#include "formats/common/file_kind.h"
#include "runtime/tokeniser.h"
#include "verify/data.h"
#include "verify/decoder.h"

namespace cleave {
namespace {

constexpr int64_t kTokensPerSample = 256;
// More would make calibrating slower, and no better.
constexpr size_t kMostSamples = 64;

struct Passage {
  std::string description;
  Ints tokens;
};

std::vector<std::string> text_files(const std::string& data) {
  const std::set<std::string> endings{".txt", ".md"};
  if (std::error_code unreachable; std::filesystem::is_directory(data, unreachable))
    return sample_files(data).empty() ? files_with_endings(data, endings) : std::vector<std::string>{};
  const auto has_it = [&](const std::string& ending) { return has_extension(data, ending); };
  return std::ranges::any_of(endings, has_it) ? std::vector{data} : std::vector<std::string>{};
}

std::string read_text(const std::string& path) {
  const Bytes file = map_file(path);
  if (file.text().find('\0') != std::string_view::npos) fail("cannot use {} as text: it is {}", path, describe(file));
  return absl::StrReplaceAll(without_byte_order_mark(file.text()), {{"\r\n", "\n"}, {"\r", "\n"}});
}

// In nearly equal parts, each of which starts with the tokens that the model wants before a text.
void add_passages(const Tokeniser& tokeniser, const std::string& path, std::vector<Passage>& passages) {
  const Ints tokens = tokeniser.encode(read_text(path));
  const Ints marks = tokeniser.encode("");
  const auto start = std::ranges::mismatch(tokens, marks).in1;
  const int64_t length = tokens.end() - start;
  const int64_t parts = (length + kTokensPerSample - 1) / kTokensPerSample;
  for (int64_t part = 0; part < parts; ++part) {
    Ints passage(tokens.begin(), start);
    passage.insert(passage.end(), start + length * part / parts, start + length * (part + 1) / parts);
    passages.push_back({format("part {} of {}", part + 1, file_name_of(path)), std::move(passage)});
  }
}

}  // namespace

Samples samples_for(const Source& source, const std::string& data) {
  const Graph& graph = source.model().graph();
  const std::vector<std::string> files = text_files(data);
  const std::string folder = folder_of(source.path());
  if (files.empty()) return read_samples(data, graph);
  if (!is_genai_folder(folder))
    fail("{} holds no samples but text, which needs the tokeniser of a folder for onnxruntime-genai", data);

  const Tokeniser tokeniser(folder);
  std::vector<Passage> all;
  for (const std::string& file : files) add_passages(tokeniser, file, all);
  if (all.empty()) fail("{} holds no text", data);
  std::vector<Passage> passages;
  for (const size_t index : evenly_spread(all.size(), kMostSamples)) passages.push_back(std::move(all[index]));
  const auto read = [passages, &graph](size_t index) {
    const auto& [description, tokens] = passages.at(index);
    NamedTensors arrays{{kTokensInput, Tensor::of_ints(DType::kI64, {1, std::ssize(tokens)}, tokens)}};
    add_first_step_inputs(arrays, graph);
    return Sample{description, fit_feed(std::move(arrays), graph, "the text")};
  };
  return {passages.size(), read};
}

}  // namespace cleave
