#include "compiler/split/split_page.h"

#include <algorithm>

#include "base/error.h"
#include "base/output.h"
#include "base/strings.h"
#include "compiler/report_page.h"

namespace cleave {
namespace {

std::string decibels(const std::optional<double>& db) { return db ? format("{:.1f} dB", *db) : "not simulated"; }

// A lane for each device, and in it a box for each segment, whose width grows with its share of the work.
std::string picture_of(const std::vector<SegmentReport>& segments) {
  constexpr double kLeft = 80;
  constexpr double kWidth = 880;
  constexpr double kLane = 56;
  constexpr double kBox = 40;
  std::vector<std::string> devices;
  double total = 0;
  const double least = 0.5 / static_cast<double>(segments.size());
  for (const SegmentReport& segment : segments) {
    if (std::ranges::count(devices, segment.device) == 0) devices.push_back(segment.device);
    total += least + segment.flops_share;
  }
  std::string svg =
      format(R"(<svg viewBox="0 0 {} {}" role="img">)", kLeft + kWidth, kLane * static_cast<double>(devices.size()));
  const auto top_of = [&](const std::string& device) {
    return kLane * static_cast<double>(std::ranges::find(devices, device) - devices.begin()) + (kLane - kBox) / 2;
  };
  for (const std::string& device : devices)
    svg += format(R"(<text x="0" y="{}">{}</text>)", top_of(device) + 25, html::escaped(device));
  double left = kLeft;
  for (size_t index = 0; index < segments.size(); ++index) {
    const SegmentReport& segment = segments[index];
    const double width = kWidth * (least + segment.flops_share) / total;
    svg += format(
        R"svg(<g><title>{}</title><rect x="{:.1f}" y="{}" width="{:.1f}" height="{}" rx="4" fill="var(--{})"/>)svg",
        html::escaped(join(segment.reasons, "\n")), left, top_of(segment.device), std::max(width - 2, 1.0), kBox,
        segment.device == "cpu" ? "source" : "result");
    svg += format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">s{}</text></g>)", left + width / 2,
                  top_of(segment.device) + 25, index);
    left += width;
  }
  return svg + "</svg>\n";
}

}  // namespace

html::Page split_page(const std::string& model, const SplitReport& report) {
  html::Page page(format("cleave: {} → {}", file_name_of(model), file_name_of(report.output)));
  page.add_figures({{"Segments", std::to_string(report.segments.size())},
                    {"Signal over error on the HTP", decibels(report.db)},
                    {"Simulator runs", std::to_string(report.simulator_runs)}});
  for (const std::string& warning : report.warnings) page.add_paragraph("Warning: " + warning + ".");
  page.add_heading("Segments, in the order in which they run");
  page.add_markup(picture_of(report.segments));
  std::vector<html::Row> rows;
  for (const SegmentReport& segment : report.segments) {
    rows.push_back(
        {html::number(format("s{}", rows.size())), html::number(segment.device + (segment.once ? ", once" : "")),
         html::number(std::to_string(segment.nodes)), html::number(format("{:.1f}%", 100 * segment.flops_share)),
         html::number(html::megabytes(segment.weight_bytes)), html::number(html::megabytes(segment.activation_bytes)),
         html::number(html::megabytes(segment.boundary_bytes)), html::number(segment.db ? decibels(segment.db) : ""),
         html::text(join(segment.reasons, "; "))});
  }
  page.add_table({"", "Device", "Nodes", "FLOPs", "Weights", "Activations", "Hands on", "Accuracy", "Why"}, rows);
  if (report.quantisation.max_error > 0) add_quantisation(page, report.quantisation);
  add_verification(page, report.verification);
  return page;
}

}  // namespace cleave
