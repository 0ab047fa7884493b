// Reductions that several threads of a workgroup share.
#pragma once

#include "schedule/gpu/threads.h"

namespace tensorkiln::schedule::gpu {

/// How a workgroup is divided into subgroups, each of which has an output or a row to itself.
struct SubgroupShape {
  /// Whether a subgroup's members are neighbours, as suits terms that lie side by side. Otherwise it is the
  /// subgroups that are, and each takes a vector of outputs.
  bool is_along;
  /// Where the number of terms is symbolic this is too, so that one kernel suits short rows and long ones.
  Dim size;
  int threads;  ///< In the workgroup.

  Dim count() const { return floordiv(threads, size); }
  std::string str() const;
};

/// Whether memory is better read along a reduction's own axes than along the output's last.
bool reduces_along(const PrimExpr& reduce, std::span<const Dim> output_axes);
/// How many vectors of neighbouring terms a reduction has.
Dim vectors_of_terms(const PrimExpr& reduce);

/// Subgroups of neighbours, for `rows` rows of that many vectors each.
SubgroupShape subgroups_along(const Dim& rows, const Dim& vectors, const DeviceInfo& device);
/// Teams for the vectors of `outputs`, each of that many terms.
SubgroupShape teams_across(const Vectors& outputs, const Dim& terms, const DeviceInfo& device);

/// A thread's place in its workgroup.
struct Subgroup {
  /// Declares the variables. `work` is the number of outputs or rows, which the workgroups take in order.
  Subgroup(Builder& b, const SubgroupShape& shape, const Dim& work, const Dim& group, const Dim& own_thread);

  bool is_along;
  int threads;
  Dim thread, size, count, index, member;
  /// Its output or row. Every thread must reach the barriers, so one that has none repeats another's work,
  Dim position;
  PrimExpr has_work;  ///< and stores nothing.

  Dim thread_of(const Dim& other_member) const;
};

/// The most shared memory that `reduce_in_subgroup` takes for `value`, with that many lanes.
std::int64_t subgroup_bytes(const PrimExpr& value, int width, const DeviceInfo& device);

/// Computes the reductions in `value` for every value of the variable `lane`, and returns it with registers
/// in their place. The members take the terms in turn, and their totals are folded in a fixed order. In a
/// subgroup of neighbours every member has the result; in any other, the first.
PrimExpr reduce_in_subgroup(Builder& b, const PrimExpr& value, const Subgroup& subgroup, const Dim& lane);

}  // namespace tensorkiln::schedule::gpu
