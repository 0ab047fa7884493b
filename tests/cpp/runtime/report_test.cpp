#include "runtime/report.h"

#include <gtest/gtest.h>

namespace tensorkiln::runtime {

TEST(Report, TextNumbersTheStepsAndIndentsTheBodies) {
  using Kind = Report::Step::Kind;
  const TensorDesc y{.shape = {Dim("n"), 8}, .dtype = DType::float32, .name = "y"};
  const Report::Step product{
      .kind = Kind::launch,
      .outputs = {y},
      .origins = {"fc", "relu"},
      .summary = {.templates = {{.kind = Template::row_tiles, .tile = {12}, .stages = 2},
                                {Template::contraction, {6, 16}}}},
      .why_not_fused = "it has two readers",
      .flushes_subnormals = true};
  const Report::Step sum{.kind = Kind::launch,
                         .outputs = {y, y},
                         .kernel = 1,
                         .summary = {.templates = {{Template::reduction_in_group, {}, "64 threads"}},
                                     .declined = {"it is too small"},
                                     .registers = 32,
                                     .spilled_bytes = 4}};
  const Report::Step sort{.kind = Kind::host_call, .outputs = {y}, .name = "sort", .copies_to_cpu = true};
  const Report::Step loop{.kind = Kind::loop, .outputs = {y}, .body = {sum}};
  const Report report{.target = "avx2",
                      .launches = 2,
                      .kernels = 2,
                      .code_bytes = 900,
                      .weight_bytes = 256,
                      .arena_bytes = Dim("n") * 32,
                      .steps = {product,
                                {.kind = Kind::branch, .outputs = {y}, .body = {loop}, .else_body = {sort}},
                                {.kind = Kind::update, .outputs = {y}, .input = 1, .output = 2}}};
  EXPECT_EQ(to_text({report}), R"(target: avx2
launches: 2 of 2 kernels, in 900 bytes of code
weights: 256 bytes
arena: 32*n bytes

0. kernel 0 -> f32[n, 8]: 2 stages by tiles of 12 rows, contraction in 6x16 tiles
   computes 'fc', 'relu'
   flushes subnormals
   not fused further: it has two readers

1. if -> f32[n, 8]

     2. loop -> f32[n, 8]

          3. kernel 1 -> f32[n, 8], f32[n, 8]: reduction, 64 threads; 32 registers, 4 bytes spilled, 0 of stack
             stores 'y', 'y'
             no register tile, since it is too small

   else

     4. host call sort -> f32[n, 8]
        runs on the CPU, since it has no device kernel: its operands are copied there and back

5. output 2 is input 1 and then f32[n, 8] along axis 0; out= may extend it in place
)");
}

}  // namespace tensorkiln::runtime
