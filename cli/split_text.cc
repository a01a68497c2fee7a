// What `cleave split` prints.
#include <fmt/format.h>

#include "printable.h"
#include "reports.h"
#include "table.h"

namespace cleave::cli {
namespace {

std::string db_text(std::optional<double> db) {
  constexpr double kBeyondFloat32 = 150;
  if (!db) return "-";
  return *db > kBeyondFloat32 ? "exact" : fmt::format("{:.1f}", *db);
}

// The reasons are long, so they follow the aligned columns.
std::string segment_table(const std::vector<SegmentReport>& segments) {
  std::vector<Row> rows{{"segment", "device", "nodes", "FLOPs", "weights", "activations", "boundary", "dB"}};
  for (const SegmentReport& segment : segments) {
    rows.push_back({fmt::format("s{}{}", rows.size() - 1, segment.once ? " (once)" : ""), segment.device,
                    std::to_string(segment.nodes), fmt::format("{:.1f}%", 100 * segment.flops_share),
                    bytes_text(segment.weight_bytes), bytes_text(segment.activation_bytes),
                    bytes_text(segment.boundary_bytes), db_text(segment.db)});
  }
  std::string text = table(rows, 2);
  size_t end = text.find('\n');
  for (size_t row = 0; row < rows.size(); ++row) {
    const std::string reason = "  " + (row == 0 ? "reason" : printable(segments[row - 1].reasons.front()));
    text.insert(end, reason);
    end = text.find('\n', end + reason.size() + 1);
  }
  return text;
}

}  // namespace

std::string requested_details(const SplitReport& report) {
  std::string text;
  for (const auto& [node, segment, device, reason] : report.placements) {
    text +=
        fmt::format("{} is in segment {}, on {}: {}\n", printable(node), segment, printable(device), printable(reason));
  }
  return text;
}

std::string as_text(const SplitReport& report) {
  std::string text = requested_details(report) + segment_table(report.segments) + "\n";
  const bool is_quantised = report.quantisation.max_error > 0;
  if (is_quantised) text += precision_lines(report.quantisation);
  if (report.db) {
    text += fmt::format("{} dB on the HTP's simulator, after {} run{}. No real device was used.\n", db_text(report.db),
                        report.simulator_runs, report.simulator_runs == 1 ? "" : "s");
  }
  return text + fmt::format("{}, {}\nwrote {} in {:.1f} s\n",
                            is_quantised ? "before quantising" : "with every segment on the CPU",
                            verdict_line(report.verification), printable(report.output), report.seconds);
}

}  // namespace cleave::cli
