#include "testing/kernel_case.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "formats/common/wire.h"
#include "rewrite/rewriter.h"
#include "runtime/libraries.h"
#include "tensor/compare.h"
#include "testing/models.h"

namespace cleave::testing {
namespace {

// Sets CLEAVE_ISA while it lives.
class InstructionSetLimit {
 public:
  explicit InstructionSetLimit(const std::string& name) {
    if (const char* value = std::getenv(kVariable)) previous_ = value;
    ::setenv(kVariable, name.c_str(), /*replace=*/1);
  }
  InstructionSetLimit(const InstructionSetLimit&) = delete;
  InstructionSetLimit& operator=(const InstructionSetLimit&) = delete;
  ~InstructionSetLimit() { ::setenv(kVariable, previous_.c_str(), /*replace=*/1); }

 private:
  static constexpr const char* kVariable = "CLEAVE_ISA";

  std::string previous_;
};

std::vector<std::string> find_instruction_sets() {
  void* library = ::dlopen(kernel_library_path().c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) bug("cannot open the kernel library: {}", ::dlerror());
  const auto chosen = reinterpret_cast<const char* (*)()>(::dlsym(library, "cleave_instruction_set"));
  std::vector<std::string> names;
  for (const std::string name :
       {"amx", "avx512-vnni", "avx512", "avx2-vnni", "avx2", "neon-i8mm", "neon-dotprod", "portable"}) {
    const InstructionSetLimit limit(name);
    if (chosen() == name) names.push_back(name);
  }
  return names;
}

// Without this, a kernel that is not registered would be replaced by its body, and compared with itself.
std::string without_bodies(const std::string& model) {
  constexpr int kFunctionsField = 25;
  std::string kept;
  for (WireReader reader(model); !reader.is_done();) {
    const WireField field = reader.take_field();
    if (field.number != kFunctionsField) kept += field.whole;
  }
  return kept;
}

// For tools/aarch64, which runs the case on another processor: the model with its inputs inside, and what it must give.
void export_case(const std::string& folder, Model& model, const Feed& feed, const std::vector<Tensor>& outputs,
                 double tolerance) {
  static int count = 0;
  const ::testing::TestInfo& test = *::testing::UnitTest::GetInstance()->current_test_info();
  const std::string stem = format("{}/{}.{}.{}", folder, test.test_suite_name(), test.name(), ++count);
  Graph& graph = model.graph();
  for (size_t i = 0; i < graph.inputs().size(); ++i)
    graph.input_port(i).default_value = feed.at(graph.input_ports()[i].name);
  std::vector<double> numbers{tolerance};
  for (const Tensor& output : outputs) std::ranges::copy(output.to_doubles(), std::back_inserter(numbers));
  std::ofstream(stem + ".onnx", std::ios::binary) << without_bodies(to_onnx(model));
  std::ofstream(stem + ".expected", std::ios::binary)
      << Tensor::of_doubles(DType::kF64, {std::ssize(numbers)}, numbers).bytes().text();
}

SessionEntries tiles(const char* when) { return {{"ai.cleave.tiles", when}}; }
SessionEntries pairs(const char* when) { return {{"ai.cleave.tiles", "never"}, {"ai.cleave.pairs", when}}; }

std::string fault_of_pairs(const std::string& model, const Feed& feed, bool is_paired) {
  const std::string& best = instruction_sets().front();
  const std::vector<Tensor> offered = open_with_kernels(model, best, 1, pairs("always")).run(feed);
  const bool is_plain = offered == open_with_kernels(model, best, 1, pairs("never")).run(feed);
  if (is_plain == is_paired) return is_plain ? "no product was paired" : "a product was paired";
  if (offered != open_with_kernels(model, best, 2, pairs("always")).run(feed))
    return "paired products on one thread and on two give different bits";
  return "";
}

std::string fault_of_tiles(const std::string& model, const Feed& feed) {
  const std::string& best = instruction_sets().front();
  const std::vector<Tensor> on_tiles = open_with_kernels(model, best, 1, tiles("always")).run(feed);
  if (on_tiles == open_with_kernels(model, best, 1, tiles("never")).run(feed)) return "the tiles did not run";
  if (on_tiles != open_with_kernels(model, "amx-emulated", 2, tiles("always")).run(feed))
    return format("{} on one thread and amx-emulated on two give different bits", best);
  return "";
}

}  // namespace

const std::vector<std::string>& instruction_sets() {
  static const std::vector<std::string> names = find_instruction_sets();
  return names;
}

RuntimeSession open_with_kernels(const std::string& model, const std::string& instruction_set, int threads,
                                 const SessionEntries& entries) {
  const InstructionSetLimit limit(instruction_set);
  SessionOptions options{.optimise = false, .kernels = true, .frugal = true, .threads = threads};
  options.config = entries;
  return RuntimeSession::open_bytes(without_bodies(model), options);
}

KernelCase KernelCase::with(std::string_view from, std::string_view to) const {
  KernelCase changed = *this;
  changed.graph_ = replaced(graph_, from, to);
  return changed;
}

KernelCase KernelCase::within(double tolerance) const {
  KernelCase changed = *this;
  changed.tolerance_ = tolerance;
  return changed;
}

KernelCase KernelCase::given(Feed inputs) const {
  KernelCase changed = *this;
  changed.given_ = std::move(inputs);
  return changed;
}

KernelCase KernelCase::on_tiles() const {
  KernelCase changed = off_tiles();
  changed.needs_tiles_ = true;
  return changed;
}

KernelCase KernelCase::off_tiles() const {
  KernelCase changed = *this;
  changed.offers_tiles_ = true;
  return changed;
}

KernelCase KernelCase::paired() const {
  KernelCase changed = *this;
  changed.is_paired_ = true;
  return changed;
}

KernelCase KernelCase::not_paired() const {
  KernelCase changed = *this;
  changed.is_paired_ = false;
  return changed;
}

KernelCase KernelCase::rewritten_by(Rules rules) const {
  KernelCase changed = *this;
  changed.rules_ = std::move(rules);
  return changed;
}

SessionEntries KernelCase::entries() const {
  if (is_paired_) return pairs("always");
  return offers_tiles_ ? tiles("always") : SessionEntries();
}

Tensor KernelCase::first_output(const Feed& feed) const {
  return open_with_kernels(to_onnx(*parse(graph_).model), instruction_sets().front(), 2, entries()).run(feed).front();
}

std::string KernelCase::first_mismatch(const Sizes& sizes) const {
  const ParsedModel parsed = parse(graph_);
  if (!rules_.empty() && !Rewriter(*parsed.model, {}).run(rules_, Legality::kDecomposable)) return "no rule fires";
  const std::string file = to_onnx(*parsed.model);
  const RuntimeSession body = RuntimeSession::open_bytes(file, {.optimise = false, .frugal = true, .threads = 1});
  std::vector<std::pair<Feed, std::vector<Tensor>>> trials;
  for (const double spread : {1.0, 0.01, 8.0}) {
    Feed feed = given_;
    feed.merge(make_feed(parsed.model->graph(),
                         {.sizes = sizes, .seed = static_cast<uint32_t>(trials.size()), .spread = spread}));
    trials.emplace_back(feed, body.run(feed));
  }
  if (const char* folder = std::getenv("CLEAVE_EXPORT_CASES"))
    export_case(folder, *parsed.model, trials.front().first, trials.front().second, tolerance_);
  for (const std::string& name : instruction_sets()) {
    // The tiles' code is the same with and without VNNI.
    if (offers_tiles_ && name.ends_with("-vnni")) continue;
    const RuntimeSession kernels = open_with_kernels(file, name, 2, entries());
    for (const auto& [feed, expected] : trials) {
      const std::vector<Tensor> actual = kernels.run(feed);
      for (size_t i = 0; i < actual.size(); ++i) {
        const Difference difference = compare(expected[i], actual[i]);
        if (difference.finite_count == 0 && expected[i].count() > 0) return "the body gives no finite number";
        if (!difference.within(tolerance_)) return format("output {} with {}: {}", i, name, difference.describe());
      }
    }
  }
  if (is_paired_) return fault_of_pairs(file, trials.front().first, *is_paired_);
  return needs_tiles_ ? fault_of_tiles(file, trials.front().first) : "";
}

void KernelCase::matches_body(const Sizes& sizes, Place place) const {
  std::string problem;
  try {
    problem = first_mismatch(sizes);
  } catch (const std::exception& error) {
    problem = error.what();
  }
  if (problem.empty()) return;
  ADD_FAILURE_AT(place.file_name(), static_cast<int>(place.line()))
      << problem << "\nat [" << to_string(sizes) << "] in " << graph_;
}

}  // namespace cleave::testing
