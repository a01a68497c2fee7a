// The keys here are an interface: add to them, but never rename or remove one.
#include <nlohmann/json.hpp>

#include "reports.h"

namespace cleave {

NLOHMANN_JSON_SERIALIZE_ENUM(Verification::Status,
                             {{Verification::Status::kSkipped, "skipped"},
                              {Verification::Status::kVerified, "verified"},
                              {Verification::Status::kTranslationUnchecked, "translation_unchecked"},
                              {Verification::Status::kInconclusive, "inconclusive"},
                              {Verification::Status::kDiffers, "differs"}})

#define CLEAVE_JSON NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE
CLEAVE_JSON(OutputError, name, relative_l2, relative_max, tolerance, fault, divergence)
CLEAVE_JSON(Verification::InputSet, description, given, status, reason)
CLEAVE_JSON(Verification, status, reason, runs, outputs, input_sets)
CLEAVE_JSON(ModelSize, operators, file_bytes, opset)
CLEAVE_JSON(Explanation, rule, node, reason)
CLEAVE_JSON(KeptInFp32, node, reason)
CLEAVE_JSON(LayerPrecision, node, bits, reason, sensitivity, format)
CLEAVE_JSON(TradeOff, layers, share_of_gain, error)
CLEAVE_JSON(Quantisation, max_error, bits, is_divergence, error, calibrating_samples, held_out_samples, layers,
            trade_off, float_error, exact_layers, exactness_error)
CLEAVE_JSON(OperatorTime, name, count, milliseconds)
CLEAVE_JSON(CompileReport, output, before, after, rewrites, fusions, fused, kept_fp32, verification, explanations,
            near_misses, times_before, times_after, graphs, warnings, seconds, quantisation, brings_kernels,
            runtime_share, requires_kernels, kernels_copy)
CLEAVE_JSON(SegmentReport, file, device, once, nodes, flops_share, weight_bytes, boundary_bytes, db, reasons,
            activation_bytes)
CLEAVE_JSON(NodePlacement, node, segment, device, reason)
CLEAVE_JSON(SplitReport, output, segments, db, simulator_runs, verification, placements, warnings, seconds,
            quantisation)
CLEAVE_JSON(TensorInfo, name, type)
CLEAVE_JSON(ModelInfo, model, producer, size, inputs, outputs, parameters, flops, flops_are_complete, free_dims)
CLEAVE_JSON(Timing, model, load_seconds, runs, median_ms, min_ms, p90_ms, peak_bytes, speedup, operators,
            prompt_tokens_per_second, generated_tokens_per_second)
CLEAVE_JSON(BenchReport, inputs, models, tf32)
CLEAVE_JSON(RuleInfo, name, summary)
CLEAVE_JSON(SystemInfo, version, onnxruntime_version, onnxruntime_path, devices, kernels_path, instruction_set)
#undef CLEAVE_JSON

namespace cli {
namespace {

// Names from a model need not be valid UTF-8.
std::string dump(const nlohmann::json& json) {
  return json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string as_json(const CompileReport& report) { return dump(report); }
std::string as_json(const std::vector<CompileReport>& reports) { return dump({{"models", reports}}); }
std::string as_json(const SplitReport& report) { return dump(report); }
std::string as_json(const Verification& verification) { return dump(verification); }
std::string as_json(const BenchReport& report) { return dump(report); }
std::string as_json(const std::vector<ModelInfo>& models) { return dump({{"models", models}}); }
std::string as_json(const std::vector<TensorInfo>& outputs) { return dump({{"outputs", outputs}}); }
std::string as_json(const std::vector<RuleInfo>& rules) { return dump({{"rules", rules}}); }
std::string as_json(const SystemInfo& info) { return dump(info); }

}  // namespace cli
}  // namespace cleave
