// Resample: ONNX's Resize of the spatial axes of a channels-last image.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace resample {
// Its last entries are the result's spatial sizes. If it is left out, there are scales.
inline constexpr auto kSizes = optional<int64_t>(1, "the sizes");
inline constexpr Setting<Reals> kScales{"scales", {}};
// These mean what they do in Resize.
inline constexpr Setting<std::string> kMode{"mode"};
inline constexpr Setting<std::string> kCoordinates{"coordinate_transformation_mode"};
inline constexpr Setting<std::string> kNearestMode{"nearest_mode", "round_prefer_floor"};
inline constexpr Setting<float> kCubicCoefficient{"cubic_coeff_a", -0.75F};
inline constexpr Setting<bool> kExcludeOutside{"exclude_outside", false};

inline constexpr std::array<std::string_view, 3> kModes{"nearest", "linear", "cubic"};
inline constexpr std::array<std::string_view, 4> kCoordinateModes{"half_pixel", "pytorch_half_pixel", "align_corners",
                                                                  "asymmetric"};
inline constexpr std::array<std::string_view, 4> kNearestModes{"round_prefer_floor", "round_prefer_ceil", "floor",
                                                               "ceil"};

inline constexpr auto kInputs = list_of<Port>(kInput, kSizes, epilogue::kInputs);
inline constexpr auto kPlaneInputs = list_of<Port>(kInput, kSizes);
inline constexpr auto kPlaneAttributes =
    list_of<AnySetting>(kScales, kMode, kCoordinates, kNearestMode, kCubicCoefficient, kExcludeOutside);
inline constexpr auto kAttributes = list_of<AnySetting>(kPlaneAttributes, epilogue::kAttributes);
}  // namespace resample

inline constexpr OperatorSpec kResample{"Resample", resample::kInputs, kOneOutput, resample::kAttributes};
// The same on a channels-first image, without an epilogue.
inline constexpr OperatorSpec kResamplePlanes{"ResamplePlanes", resample::kPlaneInputs, kOneOutput,
                                              resample::kPlaneAttributes};

}  // namespace abi

namespace op {
extern const OpDef Resample;
extern const OpDef ResamplePlanes;
}  // namespace op

std::vector<Rule> resize_rules();
// For when the regions and the epilogues are settled.
std::vector<Rule> plane_resize_rules();

}  // namespace cleave
