#include "targets/target.h"

#include <algorithm>
#include <charconv>

namespace cleave {
namespace {

constexpr std::string_view kPrecisionProperty = "cleave.precision";
constexpr std::string_view kMaxErrorProperty = "cleave.max_error";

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

const PrecisionDef* TargetDef::find(Precision precision) const {
  const auto found = std::ranges::find(precisions, precision, &PrecisionDef::id);
  return found == precisions.end() ? nullptr : &*found;
}

std::string why_not_run(const TargetDef& target) {
  return target.checking.why_not_run != nullptr ? target.checking.why_not_run() : "";
}

}  // namespace cleave
