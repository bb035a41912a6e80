#pragma once

#include <utility>

#include "ckpt/tree.h"
#include "model/graph.h"

// What a tree and a graph call the same things.
namespace ckpt {

constexpr std::size_t kCallParts = 6;

constexpr std::pair<Tree::Origin, Framework> kOrigins[] = {
    {Tree::Origin::none, Framework::none},
    {Tree::Origin::numpy, Framework::numpy},
    {Tree::Origin::paddle, Framework::paddle},
    {Tree::Origin::oneflow, Framework::oneflow},
    {Tree::Origin::torch, Framework::torch},
    {Tree::Origin::torchscript, Framework::torchscript},
    {Tree::Origin::python, Framework::python},
    {Tree::Origin::python_iterable, Framework::python_iterable}};
constexpr std::pair<Tree::Making, Flavor> kCalls[] = {
    {Tree::Making::reduce, Flavor::reduce},
    {Tree::Making::new_object, Flavor::new_object},
    {Tree::Making::instance, Flavor::instance}};

/// What a table pairs with `known`; the first enumerator if there is nothing.
template <class Wanted, class Table, class Known>
Wanted counterpart(const Table& table, Known known) {
  for (const auto& pair : table) {
    if (std::get<Known>(pair) == known) return std::get<Wanted>(pair);
  }
  return {};
}

/// Its tensor, with its CRCs even if the caller has put a source of their own around the storage.
Tensor view_with_records(const Tree::Array& array);

}  // namespace ckpt
