// Damages an input in ways that keep its framing whole. Changing bytes alone seldom gets past a protobuf's lengths, and
// seldom finds the numbers at which arithmetic overflows.
#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>
#include <string>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's own mutator.
extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t most);

namespace {

using google::protobuf::UnknownField;
using google::protobuf::UnknownFieldSet;

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  // False if the text has no structure that it knows.
  bool change(std::string& contents) { return change_message(contents) || change_word(contents); }

  size_t below(size_t count) { return random_() % count; }

 private:
  int64_t awkward_number() {
    constexpr auto kLarge =
        std::to_array<int64_t>({65, 1 << 16, INT32_MAX, INT64_C(1) << 32, INT64_C(1) << 62, INT64_MAX});
    if (below(2) == 0) return static_cast<int64_t>(below(12)) - 3;
    const int64_t large = kLarge[below(kLarge.size())];
    return below(3) == 0 ? -large - 1 : large;
  }

  bool change_message(std::string& bytes) {
    UnknownFieldSet fields;
    if (!fields.ParseFromString(bytes) || fields.empty()) return false;
    const auto index = static_cast<int>(below(fields.field_count()));
    const size_t action = below(16);
    if (action == 0) {
      fields.DeleteSubrange(index, 1);
    } else if (action == 1) {
      UnknownFieldSet twins;
      twins.AddField(fields.field(index));
      fields.MergeFrom(twins);
    } else {
      change_field(*fields.mutable_field(index));
    }
    return fields.SerializeToString(&bytes);
  }

  void change_field(UnknownField& field) {
    if (field.type() == UnknownField::TYPE_VARINT) field.set_varint(awkward_number());
    if (field.type() == UnknownField::TYPE_FIXED32) field.set_fixed32(below(512) << 23U);
    if (field.type() != UnknownField::TYPE_LENGTH_DELIMITED) return;
    std::string bytes(field.length_delimited());
    if (!change_message(bytes)) change_elements(bytes);
    field.set_length_delimited(bytes);
  }

  // A tensor's raw data, or a name.
  void change_elements(std::string& bytes) {
    const size_t width = bytes.size() % 8 == 0 ? 8 : 4;
    if (bytes.empty()) return;
    if (bytes.size() % width != 0) {
      bytes.back() = static_cast<char>('0' + below(10));
      return;
    }
    const int64_t number = awkward_number();
    std::memcpy(&bytes[below(bytes.size() / width) * width], &number, width);
  }

  // A number becomes an awkward one, and a name becomes another of the same text.
  bool change_word(std::string& text) {
    const std::string_view word = any_word(text);
    if (word.empty()) return false;
    const bool is_number = word.find_first_not_of("-0123456789") == std::string_view::npos;
    const std::string replacement = is_number ? std::to_string(awkward_number()) : std::string(any_word(text));
    text.replace(word.data() - text.data(), word.size(), replacement);
    return true;
  }

  std::string_view any_word(std::string_view text) {
    constexpr std::string_view kDigits = "-0123456789";
    constexpr std::string_view kLetters = "-0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    const size_t inside = text.find_first_of(below(3) == 0 ? kLetters : kDigits, below(text.size() + 1));
    if (inside == std::string_view::npos) return {};
    const size_t begin = text.find_last_not_of(kLetters, inside) + 1;
    return text.substr(begin, text.find_first_not_of(kLetters, inside) - begin);
  }

  std::minstd_rand random_;
};

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer looks for this name.
extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  Mutator mutator(seed);
  if (size < 2 || mutator.below(4) == 0) return LLVMFuzzerMutate(data, size, most);
  // The first byte picks the case.
  std::string contents(data + 1, size - 1);
  if (!mutator.change(contents) || contents.size() >= most) return LLVMFuzzerMutate(data, size, most);
  std::ranges::copy(contents, data + 1);
  return contents.size() + 1;
}
