#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <tuple>

#include "ops/attention.h"
#include "ops/fake_quantize.h"
#include "ops/foreign.h"
#include "ops/ops.h"
#include "ops/quantised.h"
#include "ops/stored/definition.h"

namespace cleave {
namespace {

using Key = std::pair<std::string_view, std::string_view>;

uint32_t traits_of_untabled(std::string_view name) {
  constexpr std::array kRandomOps{"Bernoulli",        "Multinomial",   "RandomNormal",
                                  "RandomNormalLike", "RandomUniform", "RandomUniformLike"};
  constexpr std::array kDiscontinuousOps{"ThresholdedRelu", "Shrink"};
  constexpr std::array kElementwiseOps{"Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Celu", "Cosh", "Sinh"};
  const auto is_in = [&](const auto& names) { return std::ranges::find(names, name) != names.end(); };
  if (is_in(kRandomOps)) return kRandom | kNoFp16Form;
  if (is_in(kDiscontinuousOps)) return kDiscontinuous | kNoFp16Form;
  if (is_in(kElementwiseOps)) return kElementwise;
  return kNoFp16Form;
}

const OpDef& interned_op(std::string_view domain, std::string_view name, uint32_t traits) {
  static std::mutex mutex;
  static std::map<std::tuple<std::string, std::string, uint32_t>, OpDef> ops;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = ops.try_emplace({std::string(domain), std::string(name), traits});
  if (is_new) {
    entry->second = {.name = std::get<1>(entry->first),
                     .domain = std::get<0>(entry->first),
                     .traits = traits | kUndeclaredAttributes};
    describe_foreign_op(entry->second);
  }
  return entry->second;
}

}  // namespace

const OpDef* find_op(std::string_view domain, std::string_view name) {
  static const std::map<Key, const OpDef*> table = [] {
    std::map<Key, const OpDef*> entries;
#define CLEAVE_ADDRESS(Name) &op::Name,
    for (const OpDef* op :
         {CLEAVE_OPERATORS(CLEAVE_ADDRESS) CLEAVE_ATTENTION_OPERATORS(CLEAVE_ADDRESS)
              CLEAVE_FAKE_QUANTIZE_OPERATORS(CLEAVE_ADDRESS) CLEAVE_QUANTISED_OPERATORS(CLEAVE_ADDRESS)}) {
      entries[{op->domain, op->name}] = op;
    }
#undef CLEAVE_ADDRESS
    for (const OpDef* op : StoredOperators::all()) entries[{op->domain, op->name}] = op;
    return entries;
  }();
  const auto found = table.find({domain, name});
  return found == table.end() ? nullptr : found->second;
}

const OpDef& standard_op(std::string_view name) {
  const OpDef* tabled = find_op("", name);
  return tabled != nullptr ? *tabled : interned_op("", name, traits_of_untabled(name));
}

const OpDef& opaque_op(std::string_view domain, std::string_view name) {
  return interned_op(domain, name, kOpaque | kNoFp16Form);
}

}  // namespace cleave
