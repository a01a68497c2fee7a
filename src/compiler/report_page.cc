#include "compiler/report_page.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/error.h"
#include "compiler/fusion_tally.h"
#include "runtime/registry.h"
#include "targets/registry.h"

namespace cleave {
namespace {

// For each operator, a figure before and one after.
using Comparison = std::map<std::string, std::array<double, 2>>;

double total_of(const Comparison& comparison, size_t side) {
  double total = 0;
  for (const auto& [name, figures] : comparison) total += figures[side];
  return total;
}

void add_comparison(html::Page& page, const Comparison& comparison, int decimals) {
  std::vector<std::pair<std::string, std::array<double, 2>>> ranked(comparison.begin(), comparison.end());
  const auto larger = [](const auto& entry) { return std::ranges::max(entry.second); };
  std::ranges::stable_sort(ranked, std::greater(), larger);
  std::vector<html::Row> rows;
  for (const auto& [name, figures] : ranked) {
    html::Row& row = rows.emplace_back(html::Row{html::name(name)});
    for (const size_t side : {0, 1}) {
      const std::string figure = figures[side] == 0 ? "" : format("{:.{}f}", figures[side], decimals);
      row.push_back(html::bar(figure, figures[side] / larger(ranked.front()), side == 1));
    }
  }
  page.add_table({"Operator", "Before", "After"}, rows);
}

Comparison counts_of(const CompileReport& report) {
  Comparison counts;
  for (const auto& [name, count] : report.before.operators) counts[name][0] = static_cast<double>(count);
  for (const auto& [name, count] : report.after.operators) counts[name][1] = static_cast<double>(count);
  return counts;
}

Comparison times_of(const CompileReport& report) {
  Comparison times;
  for (const OperatorTime& time : report.times_before) times[time.name][0] = time.milliseconds;
  for (const OperatorTime& time : report.times_after) times[time.name][1] = time.milliseconds;
  return times;
}

// Rows for the same cause are joined, since a model repeats its layers.
class NodesByCause {
 public:
  void add(const std::string& cause, const std::string& detail, const std::string& node) {
    ++causes_.try_emplace({cause, detail}, node, 0).first->second.second;
  }

  std::vector<html::Row> rows() const {
    std::vector<html::Row> rows;
    for (const auto& [cause, nodes] : causes_) {
      html::Row& row = rows.emplace_back();
      if (!cause.first.empty()) row.push_back(html::number(cause.first));
      row.insert(row.end(),
                 {html::text(cause.second), html::number(std::to_string(nodes.second)), html::name(nodes.first)});
    }
    return rows;
  }

 private:
  std::map<std::pair<std::string, std::string>, std::pair<std::string, int64_t>> causes_;
};

void add_rewrites(html::Page& page, const CompileReport& report) {
  std::vector<html::Row> fusions;
  std::vector<html::Row> others;
  OperatorRegistry registry;
  for (const Rule& rule : all_rules(registry)) {
    const bool is_fusion = rule.kind == RuleKind::kFusion;
    const auto& counts = is_fusion ? report.fusions : report.rewrites;
    const auto fired = counts.find(std::string(is_fusion ? fusion_name(rule) : rule.name));
    if (fired == counts.end()) continue;
    const html::Row row{html::number(rule.name), html::number(std::to_string(fired->second)), html::text(rule.summary)};
    (is_fusion ? fusions : others).push_back(row);
  }
  page.add_heading("What was fused");
  page.add_table({"Rule", "Times", "What it does"}, fusions);

  NodesByCause misses;
  for (const Explanation& miss : report.near_misses) misses.add(miss.rule, miss.reason, miss.node);
  page.add_heading("What nearly was");
  page.add_table({"Rule", "Why not", "Nodes", "The first"}, misses.rows());

  NodesByCause kept;
  for (const KeptInFp32& node : report.kept_fp32) kept.add("", node.reason, node.node);
  if (!report.kept_fp32.empty()) {
    page.add_heading("What stayed in fp32");
    page.add_table({"Why", "Nodes", "The first"}, kept.rows());
  }
  page.add_heading("Other rewrites");
  page.add_table({"Rule", "Times", "What it does"}, others);
}

// The measured mixes, as error against gain.
std::string trade_off_chart(const Quantisation& quantisation) {
  constexpr double kLeft = 70;
  constexpr double kWidth = 540;
  constexpr double kBottom = 190;
  constexpr double kHeight = 170;
  double top = quantisation.max_error;
  for (const TradeOff& point : quantisation.trade_off) top = std::max(top, point.error);
  const auto y_of = [&](double error) { return kBottom - kHeight * error / top; };
  std::string marks;
  std::string line;
  for (const TradeOff& point : quantisation.trade_off) {
    const double x = kLeft + kWidth * point.share_of_gain;
    line += format("{:.1f},{:.1f} ", x, y_of(point.error));
    marks += format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="4"/>)", x, y_of(point.error));
  }
  return format(R"(<svg viewBox="0 0 640 225" role="img" aria-label="Error against time saved">
<path d="M{0} 10V{1}h{2}" fill="none" stroke="gray"/><path d="M{0} {3:.1f}h{2}" stroke="gray" stroke-dasharray="4"/>
<text x="5" y="{3:.1f}">{4:g}</text><text x="5" y="{1}">error 0</text>
<text x="{0}" y="210">all wide</text><text x="{5}" y="210" text-anchor="end">all narrow</text>
<polyline points="{6}" fill="none" stroke="#2a9d8f" stroke-width="2"/>{7}</svg>)",
                kLeft, kBottom, kWidth, y_of(quantisation.max_error), quantisation.max_error, kLeft + kWidth, line,
                marks);
}

void add_trade_off(html::Page& page, const Quantisation& quantisation) {
  page.add_heading("Error against time saved");
  page.add_paragraph(format("The {} is {:.1e}, and {:g} was allowed. {} samples calibrated, and {} were held out.",
                            quantisation.is_divergence ? "KL divergence" : "error", quantisation.error,
                            quantisation.max_error, quantisation.calibrating_samples, quantisation.held_out_samples));
  page.add_markup(trade_off_chart(quantisation));
  std::vector<html::Row> mixes;
  for (const TradeOff& point : quantisation.trade_off) {
    mixes.push_back({html::number(std::to_string(point.layers)),
                     html::bar(format("{:.0f}%", 100 * point.share_of_gain), point.share_of_gain, true),
                     html::number(format("{:.2e}", point.error))});
  }
  page.add_table({"Narrow layers", "Share of the estimated gain", "Error"}, mixes);
}

std::string_view name_of(Verification::Status status) {
  constexpr std::array kNames{"not verified", "verified", "translation unchecked", "inconclusive",
                              "the outputs differ"};
  return kNames.at(static_cast<size_t>(status));
}

}  // namespace

void add_quantisation(html::Page& page, const Quantisation& quantisation) {
  if (!quantisation.trade_off.empty()) add_trade_off(page, quantisation);
  page.add_heading("Precision of each layer");
  std::vector<html::Row> layers;
  for (const LayerPrecision& layer : quantisation.layers) {
    layers.push_back(
        {html::name(layer.node), html::number(layer.format.empty() ? std::to_string(layer.bits) : layer.format),
         html::number(layer.sensitivity > 0 ? format("{:.1e}", layer.sensitivity) : ""), html::text(layer.reason)});
  }
  page.add_table({"Layer", "Bits", "Its own error when narrow", "Why not fewer"}, layers);
}

std::unique_ptr<StagedOutput> stage_page(const std::string& path, std::vector<std::string> source_files,
                                         const std::string& result) {
  if (path.empty()) return nullptr;
  const auto resolved = [](const std::string& file) {
    return std::filesystem::weakly_canonical(std::filesystem::absolute(file));
  };
  source_files.push_back(result);
  for (const std::string& file : source_files) {
    if (resolved(file) == resolved(path)) fail_usage("the report would replace {}", file);
  }
  return std::make_unique<StagedOutput>(path);
}

void add_verification(html::Page& page, const Verification& verification) {
  page.add_heading("Error of each output");
  page.add_paragraph(format("Input sets run: {}. Verdict: {}. {}", verification.runs, name_of(verification.status),
                            verification.reason));
  std::vector<html::Row> rows;
  for (const OutputError& output : verification.outputs) {
    const auto error = [&](double value) {
      return html::number(output.fault.empty() ? format("{:.1e}", value) : output.fault);
    };
    rows.push_back({html::name(output.name), error(output.relative_l2), error(output.relative_max),
                    html::number(format("{:.1e}", output.tolerance))});
  }
  if (!rows.empty()) page.add_table({"Output", "Relative L2 error", "Largest relative error", "Tolerance"}, rows);
  std::vector<html::Row> sets;
  for (const Verification::InputSet& set : verification.input_sets)
    sets.push_back({html::text(set.description), html::number(name_of(set.status)), html::text(set.reason)});
  if (!sets.empty()) page.add_table({"Input set", "Verdict", "Why"}, sets);
}

html::Page report_page(const std::string& model, const CompileReport& report) {
  const Comparison counts = counts_of(report);
  const Comparison times = times_of(report);
  html::Page page(format("cleave: {} → {}", file_name_of(model), file_name_of(report.output)));
  page.add_figures({
      {"Operators", format("{} → {}", total_of(counts, 0), total_of(counts, 1))},
      {"Size", html::megabytes(report.before.file_bytes) + " → " + html::megabytes(report.after.file_bytes)},
      {"One run", times.empty() ? "not timed" : format("{:.2f} → {:.2f} ms", total_of(times, 0), total_of(times, 1))},
      {"Answers", std::string(name_of(report.verification.status))},
  });
  for (const std::string& warning : report.warnings) page.add_paragraph("Warning: " + warning + ".");
  add_verification(page, report.verification);
  if (report.quantisation.max_error > 0) add_quantisation(page, report.quantisation);
  page.add_heading("Operators");
  add_comparison(page, counts, 0);
  if (!times.empty()) {
    page.add_heading("Milliseconds for each operator");
    page.add_paragraph(
        "From one profiled run of each model on this machine's CPU, with ONNX Runtime's own optimiser on. "
        "Without --data the inputs are made up, with a batch of 1 and 64 for other free sizes.");
    add_comparison(page, times, 3);
  }
  add_rewrites(page, report);
  return page;
}

}  // namespace cleave
