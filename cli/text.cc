#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "printable.h"
#include "reports.h"
#include "table.h"

namespace cleave::cli {
namespace {

// OpenVINO IR has none.
std::string opset_of(const ModelSize& size) { return size.opset > 0 ? std::to_string(size.opset) : "-"; }

using Counts = std::map<std::string, int64_t>;
using Status = Verification::Status;

constexpr size_t kMostOperatorRows = 12;

int64_t total_of(const Counts& counts) {
  int64_t total = 0;
  for (const auto& [name, count] : counts) total += count;
  return total;
}

int64_t count_in(const Counts& counts, const std::string& name) { return counts.contains(name) ? counts.at(name) : 0; }

// One row for each operator and one column for each model, the commonest first. Beyond `most_rows` they are summed.
void add_operator_rows(std::vector<Row>& rows, const std::vector<Counts>& models, size_t most_rows) {
  Counts largest;
  for (const Counts& counts : models) {
    for (const auto& [name, count] : counts) largest[name] = std::max(largest[name], count);
  }
  std::vector<std::pair<std::string, int64_t>> ranked(largest.begin(), largest.end());
  std::ranges::stable_sort(ranked, std::greater(), &std::pair<std::string, int64_t>::second);

  const auto add_row = [&](const std::string& label, const auto& count_of) {
    Row& row = rows.emplace_back(Row{label});
    for (const Counts& counts : models) row.push_back(count_of(counts) == 0 ? "-" : std::to_string(count_of(counts)));
  };
  const size_t shown = ranked.size() > most_rows ? most_rows - 1 : ranked.size();
  for (size_t i = 0; i < shown; ++i) {
    add_row("  " + ranked[i].first, [&](const Counts& counts) { return count_in(counts, ranked[i].first); });
  }
  if (shown < ranked.size()) {
    add_row("  others", [&](Counts counts) {
      for (size_t i = 0; i < shown; ++i) counts.erase(ranked[i].first);
      return total_of(counts);
    });
  }
  add_row("operators", total_of);
}

std::string counted_list(const Counts& counts) {
  std::vector<std::string> items;
  for (const auto& [name, count] : counts) items.push_back(fmt::format("{} {}", count, name));
  return fmt::format("{}", fmt::join(items, ", "));
}

// A line for each reason, with the first node that has it.
std::string kept_fp32_lines(const std::vector<KeptInFp32>& kept) {
  std::string text;
  std::set<std::string> told;
  for (const auto& [node, reason] : kept) {
    if (!told.insert(reason).second) continue;
    const auto others = std::ranges::count(kept, reason, &KeptInFp32::reason) - 1;
    text += fmt::format("in fp32 because {}: {}{}\n", printable(reason), printable(node),
                        others > 0 ? fmt::format(" and {} more", others) : "");
  }
  return text;
}

// How many layers have each precision, and why the wider ones do.
std::string runtime_share_line(const CompileReport& report) {
  constexpr double kShareThatHidesAnyGain = 0.9;
  if (report.runtime_share < 0) return "";
  if (report.fused.empty()) {
    const bool has_shrunk = total_of(report.after.operators) < total_of(report.before.operators);
    return fmt::format("left to ONNX Runtime: all of the work, {}\n",
                       has_shrunk ? "so the only gain is from fewer operators" : "so nothing was gained");
  }
  return fmt::format("left to ONNX Runtime: about {:.0f}% of the work{}\n", 100 * report.runtime_share,
                     report.runtime_share > kShareThatHidesAnyGain ? ", so little was gained" : "");
}

std::string kernel_advice(const CompileReport& report) {
  return fmt::format(
      "\nFor this speed in your own program, add one line before you create the ONNX Runtime session:\n"
      "  options.register_custom_ops_library(\"{}\")\n{}\n",
      printable(report.kernels_copy.empty() ? kernels_path() : report.kernels_copy),
      report.requires_kernels ? "Without it the file refuses to load."
                              : "Without it the file still runs, more slowly, in ONNX Runtime 1.27 or later. For other "
                                "runtimes, compile with --target onnx.");
}

// A decoder has caches for each layer, whose names differ in a number. This is the name with N in place of that.
std::string family_of(const TensorInfo& tensor) {
  constexpr std::string_view kDigits = "0123456789";
  const std::string& name = tensor.name;
  const size_t first = name.find_first_of(kDigits);
  if (first == std::string::npos || !(name.starts_with("past") || name.starts_with("present"))) return name;
  return name.substr(0, first) + "N" + name.substr(std::min(name.find_first_not_of(kDigits, first), name.size()));
}

std::string tensor_lines(std::string_view label, const std::vector<TensorInfo>& tensors) {
  std::map<std::pair<std::string, std::string>, int> counts;
  for (const TensorInfo& tensor : tensors) ++counts[{family_of(tensor), tensor.type}];
  std::vector<Row> rows;
  for (const TensorInfo& tensor : tensors) {
    const int count = std::exchange(counts[{family_of(tensor), tensor.type}], 0);
    if (count == 0) continue;
    const std::string name = count == 1 ? tensor.name : fmt::format("{} ({} of them)", family_of(tensor), count);
    rows.push_back({std::string(label), name, tensor.type});
  }
  return table(rows, 3);
}

std::string flops_text(const ModelInfo& model) {
  if (model.flops_are_complete) return count_text(model.flops);
  return model.flops == 0 ? "unknown" : "over " + count_text(model.flops);
}

std::string operator_times(const Timing& timing) {
  double total = 0;
  for (const OperatorTime& op : timing.operators) total += op.milliseconds;
  std::vector<Row> rows{{timing.model, "calls", "time", "share"}};
  for (const OperatorTime& op : timing.operators) {
    const double share = total > 0 ? 100 * op.milliseconds / total : 0;
    if (rows.size() > kMostOperatorRows || share < 0.5) break;
    rows.push_back(
        {"  " + op.name, std::to_string(op.count), milliseconds_text(op.milliseconds), fmt::format("{:.0f}%", share)});
  }
  return rows.size() > 1 ? "\n" + table(rows) : "";
}

// "3 input sets, the given data first: relative error at most 1.8e-06"
std::string evidence_of(const Verification& verification) {
  double error = 0;
  double divergence = 0;
  for (const OutputError& output : verification.outputs) {
    error = std::max({error, output.relative_l2, output.relative_max});
    divergence = std::max(divergence, output.divergence);
  }
  const auto& sets = verification.input_sets;
  const auto agreed = std::ranges::count(sets, Status::kVerified, &Verification::InputSet::status);
  const bool has_data = !sets.empty() && sets.front().given;
  std::string text =
      fmt::format("{} input set{}, {}: {} at most {:.1e}", agreed, agreed == 1 ? "" : "s",
                  has_data ? "the given data first" : "all made up",
                  divergence > 0 ? "KL divergence" : "relative error", divergence > 0 ? divergence : error);
  const auto doubtful = std::ranges::find(sets, Status::kInconclusive, &Verification::InputSet::status);
  if (doubtful != sets.end())
    text += fmt::format("\n{} more showed nothing either way: {}", std::ssize(sets) - agreed, doubtful->reason);
  return verification.reason.empty() ? text : text + "\n" + verification.reason;
}

}  // namespace

std::string verdict_line(const Verification& verification) {
  switch (verification.status) {
    case Status::kSkipped:
      return "not verified: --no-verify was given";
    case Status::kVerified:
      return printable_lines("verified on " + evidence_of(verification));
    case Status::kTranslationUnchecked:
      return printable_lines("translation unchecked; the optimisation holds on " + evidence_of(verification));
    case Status::kInconclusive:
      return printable_lines("inconclusive: " + verification.reason);
    case Status::kDiffers:
      break;
  }
  return printable_lines("the outputs differ: " + verification.reason);
}

std::string requested_details(const CompileReport& report) {
  std::string text;
  for (const auto& [stage, graph] : report.graphs)
    text += fmt::format("# after {}\n{}\n", stage, printable_lines(graph, 0));
  for (const Explanation& explanation : report.explanations) {
    const std::string& rule = explanation.rule;
    const std::string node = printable(explanation.node);
    const std::string reason = printable(explanation.reason);
    if (rule.empty() || node.empty()) {
      text += fmt::format("{}{}: {}\n", rule, node, reason);
    } else if (reason.empty()) {
      text += fmt::format("{} rewrote {}\n", rule, node);
    } else {
      text += fmt::format("{} declined {}: {}\n", rule, node, reason);
    }
  }
  return report.explanations.empty() ? text : text + "\n";
}

// The verdict on the float graph, and then those on quantising it.
static std::string quantised_verdict_lines(const CompileReport& report) {
  const Quantisation& quantisation = report.quantisation;
  const int64_t samples = quantisation.held_out_samples + quantisation.calibrating_samples;
  std::string exactness;
  if (quantisation.exact_layers > 0) {
    exactness = fmt::format("exactness: the kernels of {} layers are within {:.1e} of their bodies\n",
                            quantisation.exact_layers, quantisation.exactness_error);
  }
  const bool is_checked = report.verification.status != Status::kSkipped;
  if (samples == 0) return (is_checked ? exactness : "") + verdict_line(report.verification);
  Verification before = report.verification;
  before.outputs = {{.relative_l2 = quantisation.float_error}};
  const std::string checks = is_checked ? fmt::format("before quantising, {}\n{}", verdict_line(before), exactness)
                                        : verdict_line(before) + "\n";
  return checks + fmt::format("quality: {} {:.2e}, of {:g} allowed; {} of the {} samples did not calibrate",
                              quantisation.is_divergence ? "KL divergence" : "relative error", quantisation.error,
                              quantisation.max_error, quantisation.held_out_samples, samples);
}

std::string precision_lines(const Quantisation& quantisation) {
  int64_t narrow = 0;
  std::map<std::tuple<int, std::string, std::string>, std::vector<std::string>> by_cause;
  for (const LayerPrecision& layer : quantisation.layers) {
    if (layer.bits == quantisation.bits) {
      ++narrow;
      continue;
    }
    const std::string width = layer.format.empty() ? fmt::format("{} bits", layer.bits) : layer.format;
    by_cause[{layer.bits, width, layer.reason}].push_back(layer.node);
  }
  // With w8a16 the list also has widened nodes that are no layers.
  const bool has_other_nodes = !quantisation.layers.empty() && !quantisation.layers.front().format.empty();
  std::string text = fmt::format("layers at {} bits: {}{}\n", quantisation.bits, narrow,
                                 has_other_nodes ? "" : fmt::format(" of {}", quantisation.layers.size()));
  for (const auto& [cause, nodes] : by_cause) {
    const auto& [bits, width, reason] = cause;
    text += fmt::format("at {} because {}: {}{}\n", width, printable(reason), printable(nodes.front()),
                        nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : "");
  }
  return text;
}

static std::string summary_of(const CompileReport& report) {
  std::vector<Row> rows{{"", "before", "after"}};
  add_operator_rows(rows, {report.before.operators, report.after.operators}, kMostOperatorRows);
  rows.push_back({"size", bytes_text(report.before.file_bytes), bytes_text(report.after.file_bytes)});
  rows.push_back({"opset", opset_of(report.before), opset_of(report.after)});

  std::string text = requested_details(report) + table(rows) + "\n";
  if (!report.fusions.empty()) text += "fused: " + counted_list(report.fusions) + "\n";
  if (!report.fused.empty()) text += "on cleave's kernels: " + counted_list(report.fused) + "\n";
  text += runtime_share_line(report) + kept_fp32_lines(report.kept_fp32);
  const bool is_quantised = report.quantisation.max_error > 0;
  if (is_quantised) text += precision_lines(report.quantisation);
  text += is_quantised ? quantised_verdict_lines(report) : verdict_line(report.verification);
  return text + fmt::format("\nwrote {} in {:.1f} s\n", printable(report.output), report.seconds);
}

std::string as_text(const CompileReport& report) { return as_text(std::vector{report}); }

std::string as_text(const std::vector<CompileReport>& reports) {
  std::string text;
  for (const CompileReport& report : reports) text += (text.empty() ? "" : "\n") + summary_of(report);
  const auto needs_kernels = [](const CompileReport& report) {
    return !report.fused.empty() && !report.brings_kernels;
  };
  const auto first = std::ranges::find_if(reports, needs_kernels);
  return first != reports.end() ? text + kernel_advice(*first) : text;
}

std::string as_text(const Verification& verification) {
  std::vector<Row> rows{{"output", "L2 error", "largest error", "tolerance"}};
  for (const OutputError& output : verification.outputs) {
    const auto measured = [&](double error) { return output.fault.empty() ? fmt::format("{:.1e}", error) : "unequal"; };
    const bool is_predictions = output.divergence > 0;
    rows.push_back({output.name, is_predictions ? "KL " + measured(output.divergence) : measured(output.relative_l2),
                    is_predictions ? "-" : measured(output.relative_max), fmt::format("{:.1e}", output.tolerance)});
  }
  return (verification.outputs.empty() ? "" : table(rows) + "\n") + verdict_line(verification) + "\n";
}

std::string as_text(const BenchReport& report) {
  std::vector<Row> rows{{"model", "median", "fastest", "90% under", "runs", "load", "peak memory", "speed"}};
  std::string profiles;
  for (const Timing& timing : report.models) {
    rows.push_back(
        {timing.model, milliseconds_text(timing.median_ms), milliseconds_text(timing.min_ms),
         milliseconds_text(timing.p90_ms), std::to_string(timing.runs), fmt::format("{:.2f} s", timing.load_seconds),
         timing.peak_bytes == 0 ? "unknown" : bytes_text(timing.peak_bytes), fmt::format("{:.2f}x", timing.speedup)});
    if (timing.prompt_tokens_per_second > 0) {
      if (rows.size() == 2) rows.front().insert(rows.front().end(), {"prompt tokens/s", "generated tokens/s"});
      rows.back().push_back(fmt::format("{:.0f}", timing.prompt_tokens_per_second));
      rows.back().push_back(fmt::format("{:.1f}", timing.generated_tokens_per_second));
    }
    profiles += operator_times(timing);
  }
  const char* mode = report.tf32 ? "timed with TF32 on, which is the CUDA provider's default\n" : "";
  return tensor_lines("input", report.inputs) + profiles + "\n" + table(rows) + mode;
}

std::string as_text(const std::vector<ModelInfo>& models) {
  std::string text;
  std::vector<Row> rows{{""}};
  std::vector<Counts> operators;
  std::set<std::string> free_dims;
  for (const ModelInfo& model : models) {
    text += printable(model.producer.empty() ? model.model : fmt::format("{} (from {})", model.model, model.producer)) +
            "\n";
    text += tensor_lines("  input ", model.inputs) + tensor_lines("  output", model.outputs) + "\n";
    rows.front().push_back(model.model);
    operators.push_back(model.size.operators);
    if (!model.flops_are_complete) free_dims.insert(model.free_dims.begin(), model.free_dims.end());
  }
  add_operator_rows(rows, operators, SIZE_MAX);
  const auto add_row = [&](const char* label, const auto& cell) {
    Row& row = rows.emplace_back(Row{label});
    for (const ModelInfo& model : models) row.push_back(cell(model));
  };
  add_row("parameters", [](const ModelInfo& model) { return count_text(static_cast<double>(model.parameters)); });
  add_row("FLOPs", flops_text);
  add_row("size", [](const ModelInfo& model) { return bytes_text(model.size.file_bytes); });
  add_row("opset", [](const ModelInfo& model) { return opset_of(model.size); });
  text += table(rows);
  if (!free_dims.empty())
    text += fmt::format("\nTo count all FLOPs, give --dim {}=N\n",
                        printable(fmt::format("{}", fmt::join(free_dims, "=N --dim "))));
  return text;
}

std::string as_text(const std::vector<TensorInfo>& outputs) { return tensor_lines("output", outputs); }

std::string as_text(const std::vector<RuleInfo>& rules) {
  std::vector<Row> rows;
  for (const RuleInfo& rule : rules) rows.push_back({rule.name, rule.summary});
  return table(rows, 2);
}

std::string as_text(const SystemInfo& info) {
  return table({{"cleave", info.version},
                {"ONNX Runtime", fmt::format("{} ({})", info.onnxruntime_version, info.onnxruntime_path)},
                {"devices", fmt::format("{}", fmt::join(info.devices, ", "))},
                {"kernels", info.kernels_path},
                {"instruction set", info.instruction_set}},
               2);
}

}  // namespace cleave::cli
