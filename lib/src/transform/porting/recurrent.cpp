// RNN, LSTM and GRU. Paddle's variables belong to cells, and the layer has flat names for them too.
#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "sources/basic.h"
#include "sources/generated.h"
#include "transform/porting/plan.h"
#include "transform/porting/recurrent_names.h"

namespace ckpt {
namespace {

struct CellVariable {
  RecurrentName name;
  Fate* fate;
};

class RecurrentPlanner {
 public:
  /// `variables` are those of one layer: torch's flat ones, or those of Paddle's cells.
  RecurrentPlanner(PortPlan& plan, const std::vector<CellVariable>& variables)
      : plan_(plan), variables_(variables), layer_(variables[0].name.layer) {
    for (const auto& [name, fate] : variables_) {
      both_ways_ |= name.reverse;
      has_projection_ |= name.is_projection();
      has_bias_ |= name.is_bias();
      cells_ += name.field == "weight_ih" ? 1 : 0;
    }
  }

  void to_paddle() {
    const std::string second = cell_at(1).flat();
    if (plan_.has_reference()) {
      const Shape there = plan_.reference.shape_of(second);
      if (!there.empty() && there != plan_.own.shape_of(second) &&
          plan_.reference.has(cell_at(1).cell(both_ways_)))
        shift_flat_names(plan_.reference);
    } else if (has_projection_ && std::ssize(variables_) == 5 * cells_) {
      shift_flat_names(plan_.own);
    }
    for (const auto& [name, fate] : variables_) {
      give_paddles_names(name, *fate);
      if (!has_bias_ && name.field == "weight_hh") add_zero_biases(name, *fate);
    }
  }

  void to_torch() {
    const TensorNode* flat = plan_.own.find(cell_at(1).flat());
    const TensorNode* cell = plan_.own.find(cell_at(1).cell(both_ways_));
    if (flat != nullptr && cell != nullptr && flat->view.shape != cell->view.shape)
      shift_flat_names(plan_.own);
    const bool without_biases = torch_has_no_biases();
    for (const auto& [name, fate] : variables_) {
      if (plan_.reference.has(fate->name)) continue;
      Fate* twin = plan_.find(flat_name_in_paddle(name));
      if (name.is_bias() && without_biases) {
        drop_bias(*fate);
        if (twin != nullptr) drop_bias(*twin);
      } else {
        give_torchs_name(name, *fate, twin);
      }
    }
  }

 private:
  // Its weight_ih.
  RecurrentName cell_at(std::int64_t index) const {
    return {layer_, "weight_ih", both_ways_ ? index / 2 : index, both_ways_ && index % 2 == 1};
  }

  // Paddle hands out the flat names in order, to the variables in order. But it has no flat name
  // for a projection or for a bias that is turned off, so from the second cell on each name stands
  // for another variable than it says. `flat_names` shows which biases have one.
  void shift_flat_names(const TensorsByName& flat_names) {
    std::vector<std::string> variables;
    std::vector<std::string> names;
    for (std::int64_t index = 0; index < cells_; ++index) {
      for (const char* field : {"weight_ih", "weight_hh", "bias_ih", "bias_hh"}) {
        variables.push_back(cell_at(index).with(field).flat());
        if (flat_names.has(variables.back())) names.push_back(variables.back());
      }
      if (has_projection_) variables.push_back(cell_at(index).with("weight_hr").flat());
    }
    for (std::size_t i = 0; i < names.size(); ++i) shifted_.emplace(variables[i], names[i]);
  }

  // Empty if it has none.
  std::string flat_name_in_paddle(const RecurrentName& name) const {
    if (shifted_.empty()) return name.is_projection() ? "" : name.flat();
    const auto found = shifted_.find(name.flat());
    return found == shifted_.end() ? "" : found->second;
  }

  // The flat one first.
  std::vector<std::string> paddles_names(const RecurrentName& name) const {
    std::vector<std::string> names = {flat_name_in_paddle(name), name.cell(both_ways_)};
    if (plan_.own.has(names[1])) names.pop_back();
    std::erase_if(names,
                  [&](const std::string& each) { return each.empty() || !plan_.is_wanted(each); });
    return names;
  }

  static void transpose_projection(Fate& fate) {
    if (fate.shape().size() == 2) fate.orientation = {true, "it is an LSTM's projection"};
  }

  void give_paddles_names(const RecurrentName& name, Fate& fate) const {
    // A layer that lacks one of these is not torch's own, or has been wrapped.
    const bool is_whole = plan_.own.has(name.with("weight_ih").flat()) &&
                          plan_.own.has(name.with("weight_hh").flat());
    if (!plan_.has_reference() && !is_whole && !name.is_projection()) return;
    const std::vector<std::string> names = paddles_names(name);
    if (names.empty()) return;
    if (name.is_projection()) transpose_projection(fate);
    fate.target = names[0] == fate.name ? names[0] : names.back();
    for (const std::string& other : names) {
      if (other != fate.target)
        fate.additions.push_back({other, "Paddle's second name for " + fate.target});
    }
  }

  // Paddle's cells have biases even if they are turned off.
  void add_zero_biases(const RecurrentName& cell, Fate& beside) const {
    for (const char* field : {"bias_ih", "bias_hh"}) {
      const TensorNode* wanted = plan_.reference.find(cell.with(field).cell(both_ways_));
      if (wanted == nullptr || !holds_floats(*wanted)) continue;
      const Tensor zeros = zeros_tensor(wanted->view.dtype, wanted->view.shape);
      for (const std::string& name : paddles_names(cell.with(field)))
        beside.additions.push_back({name, "torch's layer has no bias, so it is zeros", zeros});
    }
  }

  bool torch_has_no_biases() const {
    const TensorsByName& flat_names = plan_.has_reference() ? plan_.reference : plan_.own;
    const RecurrentName first = cell_at(0);
    if (!flat_names.has(first.flat()) || flat_names.has(first.with("bias_ih").flat()) ||
        flat_names.has(first.with("bias_hh").flat()))
      return false;
    return plan_.has_reference() || std::ranges::all_of(variables_, [](const CellVariable& each) {
             return !each.name.is_bias() || is_all_zeros(*each.fate->node);
           });
  }

  static void drop_bias(Fate& bias) {
    if (!is_all_zeros(*bias.node)) {
      fail_usage("{} is not all zeros, but the reference's layer has no bias", quote(bias.name),
                 advice("build the torch model with bias=True"));
    }
    bias.why_dropped = "it is all zeros, as torch's layer with bias=False has it";
  }

  void give_torchs_name(const RecurrentName& name, Fate& cell, Fate* twin) const {
    if (twin != nullptr && !(cell.node->view.storage && twin->node->view.storage)) return;
    const bool differ = twin != nullptr && !have_same_data(cell.node->view, twin->node->view);
    if (differ) {
      plan_.job.contents.warn(
          "names-disagree", cell.name,
          fmt::format("{} and {} are one variable to Paddle, but differ here; {}", quote(cell.name),
                      quote(twin->name),
                      shifted_.empty() ? "both are kept, and torch takes only the second"
                                       : "the first is kept, which is the one that Paddle takes"));
    }
    if (twin != nullptr && shifted_.empty()) {
      if (!differ) cell.why_dropped = "Paddle's second name for " + twin->name;
      return;
    }
    if (twin != nullptr) twin->why_dropped = "Paddle's second name for " + cell.name;
    // Without flat names beside them, Paddle's cells may be single ones in a list.
    if (plan_.has_reference() ? !plan_.reference.has(name.flat())
                              : !plan_.own.has(name.with("weight_ih").flat()))
      return;
    cell.target = name.flat();
    if (name.is_projection()) transpose_projection(cell);
  }

  PortPlan& plan_;
  const std::vector<CellVariable>& variables_;
  std::string layer_;
  bool both_ways_ = false;
  bool has_projection_ = false;
  bool has_bias_ = false;
  std::int64_t cells_ = 0;
  std::map<std::string, std::string> shifted_;  // From torch's name to Paddle's flat one.
};

}  // namespace

void plan_recurrent_layers(PortPlan& plan) {
  std::map<std::string, std::vector<CellVariable>> layers;
  for (Fate& fate : plan.fates) {
    const auto name =
        plan.to_paddle ? RecurrentName::from_flat(fate.name) : RecurrentName::from_cell(fate.name);
    if (name && fate.is_entry) layers[name->layer].push_back({*name, &fate});
  }
  for (const auto& [layer, variables] : layers) {
    RecurrentPlanner planner(plan, variables);
    if (plan.to_paddle) {
      planner.to_paddle();
    } else {
      planner.to_torch();
    }
  }
}

}  // namespace ckpt
