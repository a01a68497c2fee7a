#include "targets/target.h"

#include <algorithm>

namespace cleave {
namespace {

constexpr std::string_view kPrecisionProperty = "cleave.precision";

}  // namespace

std::string recorded_precision(const Model& model) {
  for (const auto& [key, value] : model.metadata.properties) {
    if (key == kPrecisionProperty) return value;
  }
  return "";
}

void record_precision(Model& model, const PrecisionDef& precision) {
  if (precision.id == Precision::kFp32) return;
  auto& properties = model.metadata.properties;
  std::erase_if(properties, [](const auto& property) { return property.first == kPrecisionProperty; });
  properties.emplace_back(kPrecisionProperty, precision.name);
}

const PrecisionDef* TargetDef::find(Precision precision) const {
  const auto found = std::ranges::find(precisions, precision, &PrecisionDef::id);
  return found == precisions.end() ? nullptr : &*found;
}

std::string why_not_run(const TargetDef& target) {
  return target.checking.why_not_run != nullptr ? target.checking.why_not_run() : "";
}

}  // namespace cleave
