#include "targets/target.h"

#include <algorithm>
#include <charconv>

#include "cleave/version.h"

namespace cleave {
namespace {

constexpr std::string_view kPrecisionProperty = "cleave.precision";
constexpr std::string_view kMaxErrorProperty = "cleave.max_error";
constexpr std::string_view kVersionProperty = "cleave.version";
constexpr std::string_view kTargetProperty = "cleave.target";
constexpr std::string_view kKernelsProperty = "cleave.kernels";

std::string property(const Model& model, std::string_view name) {
  for (const auto& [key, value] : model.metadata.properties) {
    if (key == name) return value;
  }
  return "";
}

void set_property(Model& model, std::string_view name, std::string_view value) {
  auto& properties = model.metadata.properties;
  std::erase_if(properties, [&](const auto& entry) { return entry.first == name; });
  properties.emplace_back(name, value);
}

}  // namespace

std::string recorded_precision(const Model& model) { return property(model, kPrecisionProperty); }

void record_precision(Model& model, const PrecisionDef& precision) {
  if (precision.id != Precision::kFp32) set_property(model, kPrecisionProperty, precision.name);
}

std::optional<double> recorded_max_error(const Model& model) {
  const std::string text = property(model, kMaxErrorProperty);
  double max_error = 0;
  std::from_chars(text.data(), text.data() + text.size(), max_error);
  return max_error > 0 ? std::optional(max_error) : std::nullopt;
}

void record_max_error(Model& model, double max_error) {
  set_property(model, kMaxErrorProperty, format("{}", max_error));
}

void record_provenance(Model& model, const Provenance& provenance) {
  // A file that has no use for the kernels keeps just its source's metadata.
  if (!provenance.uses_kernels) {
    std::erase_if(model.metadata.properties, [](const auto& entry) {
      return entry.first == kVersionProperty || entry.first == kTargetProperty || entry.first == kKernelsProperty;
    });
    return;
  }
  set_property(model, kVersionProperty, kVersion);
  set_property(model, kTargetProperty, provenance.target);
  set_property(model, kKernelsProperty, provenance.requires_kernels ? "required" : "optional");
}

bool requires_kernels(const Model& model) { return property(model, kKernelsProperty) == "required"; }

const PrecisionDef* TargetDef::find(Precision precision) const {
  const auto found = std::ranges::find(precisions, precision, &PrecisionDef::id);
  return found == precisions.end() ? nullptr : &*found;
}

std::string why_not_run(const TargetDef& target) {
  return target.checking.why_not_run != nullptr ? target.checking.why_not_run() : "";
}

}  // namespace cleave
