#include "analysis/branches.h"

#include <set>

#include "ops/ops.h"

namespace cleave {

bool is_read_in_one_branch(const Value& input, const Graph& graph) {
  std::set<const Graph*> places;
  for (const Use& use : input.uses()) {
    const Graph* place = &use.user->graph();
    while (place != &graph && place->parent() != &graph) place = place->parent();
    places.insert(place);
  }
  return places.size() == 1 && *places.begin() != &graph && (*places.begin())->owner()->is(op::If);
}

}  // namespace cleave
