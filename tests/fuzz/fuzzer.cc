// Feeds damaged files to cleave's parsers, and to the pipeline behind them. tests/fuzz/run.py prepares and starts it.
//
// The working folder has a list of cases. An input's first byte picks one, and the rest stands in for one of its files.
// Only Error may come out: a crash, a sanitizer's report or an InternalError is a finding.
#include <miniz/miniz.h>

#include <filesystem>
#include <fstream>

#include "cleave/compile.h"
#include "compiler/files.h"
#include "compiler/pipeline.h"
#include "formats/onnx/onnx.h"
#include "formats/tensorflow/table.h"
#include "partition/manifest.h"
#include "runtime/registry.h"
#include "tensor/image.h"
#include "tensor/npy.h"
#include "text/text.h"

namespace cleave {
namespace {

struct Case {
  std::string parser;
  std::string model;
  // The file that the input replaces. For an archive, its entry.
  std::string part;
};

std::string original_of(const std::string& path) { return path + ".original"; }

const std::vector<Case>& cases() {
  static const std::vector<Case> all = [] {
    std::vector<Case> listed;
    std::ifstream list("cases.txt");
    for (Case entry; list >> entry.parser >> entry.model >> entry.part;) {
      listed.push_back(entry);
      // A finding ends the process before it puts the file back.
      if (std::filesystem::exists(original_of(entry.part)))
        std::filesystem::rename(original_of(entry.part), entry.part);
    }
    return listed;
  }();
  return all;
}

// Holds other contents while it lives.
class ReplacedFile {
 public:
  ReplacedFile(std::string path, std::string_view contents) : path_(std::move(path)) {
    std::filesystem::rename(path_, original_of(path_));
    write_text(path_, contents);
  }
  ReplacedFile(const ReplacedFile&) = delete;
  ReplacedFile& operator=(const ReplacedFile&) = delete;
  ~ReplacedFile() { std::filesystem::rename(original_of(path_), path_); }

 private:
  std::string path_;
};

void write_archive_with(const Case& chosen, std::string_view contents, const char* path) {
  mz_zip_archive source{};
  mz_zip_archive copy{};
  mz_zip_reader_init_file(&source, chosen.model.c_str(), 0);
  mz_zip_writer_init_file_v2(&copy, path, 0, MZ_ZIP_FLAG_WRITE_ZIP64);
  const int replaced = mz_zip_reader_locate_file(&source, chosen.part.c_str(), nullptr, 0);
  for (mz_uint i = 0; i < mz_zip_reader_get_num_files(&source); ++i) {
    if (static_cast<int>(i) != replaced) mz_zip_writer_add_from_zip_reader(&copy, &source, i);
  }
  mz_zip_writer_add_mem(&copy, chosen.part.c_str(), contents.data(), contents.size(), MZ_NO_COMPRESSION);
  mz_zip_writer_finalize_archive(&copy);
  mz_zip_writer_end(&copy);
  mz_zip_reader_end(&source);
}

// A checkpoint's index with one data block, whose checksums are made right so that the damage gets past them.
std::string with_checksums(std::string index) {
  constexpr size_t kFooterBytes = 48;
  constexpr size_t kTrailerBytes = 5;
  if (index.size() < kFooterBytes) return index;
  size_t place = index.size() - kFooterBytes;
  const auto next_number = [&] {
    size_t number = 0;
    for (size_t shift = 0; shift < 28; shift += 7) {
      const auto byte = static_cast<uint8_t>(index[place++]);
      number |= size_t{byte & 0x7FU} << shift;
      if (byte < 0x80) break;
    }
    return number;
  };
  const auto mend = [&](size_t offset, size_t size) {
    if (offset + size + kTrailerBytes > index.size()) return;
    const uint32_t checksum = tensorflow_format::masked_checksum(std::string_view(index).substr(offset, size + 1));
    index.replace(offset + size + 1, sizeof(checksum), reinterpret_cast<const char*>(&checksum), sizeof(checksum));
  };
  for (const bool follows_data : {true, false}) {
    const size_t offset = next_number();
    mend(offset, next_number());
    if (follows_data && offset >= kTrailerBytes) mend(0, offset - kTrailerBytes);
  }
  return index;
}

void compile_text(std::string_view text) {
  constexpr int kOpset = 21;
  static OperatorRegistry registry;
  const ParsedModel parsed = parse_model(text, kOpset, onnx_format::schemas());
  run_pipeline(*parsed.model, registry, {});
  onnx_format::write_bytes(*parsed.model);
}

void try_case(const Case& chosen, std::string_view contents) {
  const Target target = contents.size() % 2 == 0 ? Target::kCpu : Target::kOnnx;
  CompileOptions options{.output = "result.onnx", .target = target, .verify = false};
  if (chosen.parser == "text") return compile_text(contents);
  if (chosen.parser == "input") {
    (chosen.part == "input" ? options.edits.inputs : options.edits.mean).emplace_back(contents);
    compile(chosen.model, options);
  } else if (chosen.parser == "entry") {
    write_archive_with(chosen, contents, "damaged.pt2");
    compile("damaged.pt2", options);
  } else if (chosen.parser == "arrays") {
    const ReplacedFile file(chosen.part, contents);
    if (is_image(contents)) decode_image(map_file(chosen.part), 3);
    for (const auto& [name, array] : read_npz(chosen.part)) encode_npy(array);
  } else if (chosen.parser == "manifest") {
    const ReplacedFile file(chosen.part, contents);
    write_manifest(read_manifest(chosen.part), "result.json");
  } else {
    const ReplacedFile file(chosen.part,
                            chosen.part.ends_with(".index") ? with_checksums(std::string(contents)) : contents);
    if (chosen.parser == "define") options.source.defines = {chosen.part};
    compile(chosen.model, options);
  }
}

}  // namespace
}  // namespace cleave

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer looks for this name.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  if (size == 0) return 0;
  try {
    cleave::try_case(cleave::cases().at(static_cast<uint8_t>(data[0]) % cleave::cases().size()), {data + 1, size - 1});
  } catch (const cleave::Error&) {
    return 0;
  }
  return 0;
}
