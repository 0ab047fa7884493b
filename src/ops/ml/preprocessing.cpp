// Scalers, encoders and the other operators that prepare features.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "expr/traverse.h"
#include "ops/dtype_codes.h"
#include "ops/ml/ml.h"
#include "ops/reduction.h"
#include "ops/views.h"

namespace tensorkiln::ops::ml {
namespace {

using Integers = std::vector<std::int64_t>;

template <typename T>
Tensor list_of(const std::vector<T>& values, DType dtype = dtype_of<T>) {
  return from_blob(static_cast<const void*>(values.data()), {std::ssize(values)}, dtype_of<T>)
      .to(dtype, {.copy = true});
}

/// Finds elements among some keys, by a binary search that is written out.
class Lookup {
 public:
  /// Of equal keys, the first counts, or else the last. With `finds_nan`, NaN equals NaN.
  explicit Lookup(const Tensor& keys, bool first_counts = true, bool finds_nan = false) {
    is_float(keys.dtype()) ? sort<double>(keys, first_counts, finds_nan)
                           : sort<std::int64_t>(keys, first_counts, false);
  }

  /// The key's position as an int64, or else the number of keys.
  PrimExpr position(const PrimExpr& given) const {
    const PrimExpr x = cast(keys_.dtype(), given);
    std::int64_t count = keys_.shape()[0].value();
    PrimExpr found = select(is_nan(x), Dim(of_nan_), Dim(missing_));
    // So few are quicker to compare with than to gather.
    constexpr std::int64_t most_compared = 16;
    if (count <= most_compared) {
      for (std::int64_t k = 0; k < count; ++k) found = select(eq(x, keys_(k)), positions_(k), found);
      return found;
    }
    PrimExpr at = Dim(0);
    for (; count > 1; count -= count / 2) at = select(le(keys_(at + count / 2), x), at + count / 2, at);
    return select(eq(keys_(at), x), positions_(at), found);
  }

 private:
  template <typename T>
  void sort(const Tensor& given, bool first_counts, bool finds_nan) {
    const Tensor wide = given.to(dtype_of<T>, {.copy = true});
    const T* const all = wide.data<const T>();
    of_nan_ = missing_ = given.numel();
    std::map<T, std::int64_t> sorted;
    for (std::int64_t n = 0; n < missing_; ++n) {
      const std::int64_t k = first_counts ? missing_ - 1 - n : n;
      if (!std::isnan(all[k])) sorted[all[k]] = k;
      if (std::isnan(all[k]) && finds_nan) of_nan_ = k;
    }
    std::vector<T> keys;
    Integers positions;
    for (const auto& [key, position] : sorted) {
      keys.push_back(key);
      positions.push_back(position);
    }
    keys_ =
        constant_of(keys, {std::ssize(keys)}, "keys", is_float(given.dtype()) ? given.dtype() : DType::int64);
    positions_ = constant_of(positions, {std::ssize(keys)}, "positions");
  }

  expr::Tensor keys_, positions_;
  std::int64_t missing_ = 0, of_nan_ = 0;
};

expr::Tensor encoded(const expr::Tensor& x, const Tensor& keys, const Tensor& values, const Tensor& otherwise,
                     bool finds_nan = false) {
  if (keys.numel() != values.numel())
    fail(ErrorKind::value, "there are {} keys and {} values", keys.numel(), values.numel());
  if (is_float(x.dtype()) != is_float(keys.dtype()) || is_complex(x.dtype()))
    fail(ErrorKind::type, "X is {}, but the keys are {}", dtype_name(x.dtype()), dtype_name(keys.dtype()));
  if (otherwise.numel() != 1) fail(ErrorKind::value, "the default must be one value");
  const Tensor table = empty({values.numel() + 1}, values.dtype());
  table.slice(0, 0, values.numel()).copy_from(values.reshape({values.numel()}));
  table.slice(0, values.numel(), table.numel()).copy_from(otherwise.reshape({1}));
  const Lookup lookup(keys, true, finds_nan);
  const expr::Tensor results = expr::constant(table, "values");
  return map(x, [&](const PrimExpr& key) { return results(lookup.position(key)); }, "encoded");
}

/// The one of `name_tensor`, `name_int64s` and `name_floats` that is there.
Tensor either_list(const Call& call, const std::string& name) {
  if (call.has(name + "_tensor")) return call.tensor(name + "_tensor");
  if (call.has(name + "_floats")) return list_of(call.reals(name + "_floats"), DType::float32);
  call.require_attribute(name + "_int64s");
  return list_of(call.integers(name + "_int64s"));
}

expr::Tensor label_encoder(Call& call) {
  const Tensor values = either_list(call, "values");
  const Tensor otherwise = call.has("default_tensor") ? call.tensor("default_tensor")
                           : is_float(values.dtype()) ? full({}, call.real("default_float", -0.0))
                                                      : full({}, call.integer("default_int64", -1));
  return encoded(call.input(0), either_list(call, "keys"), values, otherwise, call.version() >= 4);
}

expr::Tensor one_hot_encoder(Call& call) {
  const expr::Tensor& x = call.input(0);
  const Integers categories = call.integers("cats_int64s");
  const std::int64_t count = std::ssize(categories);
  const Lookup lookup(list_of(categories), false);
  // Converters cast floats to integers first, which would make a missing value category 0.
  const bool is_cast = x->is_computed() && x->body().op() == expr::Op::cast;
  const auto position = [&](const Indices& i) {
    Substitution place;
    for (int axis = 0; is_cast && axis < x.rank(); ++axis) place.emplace_back(x->axes()[axis], i[axis]);
    const PrimExpr value = is_cast ? expr::substitute(x->body().arg(0), place) : x(i);
    const PrimExpr found = select(is_nan(value), Dim(count), lookup.position(x(i)));
    return cast(DType::int32,
                call.flag("zeros", true) ? found : checked_index(found, count, "the known categories"));
  };
  const expr::Tensor positions = expr::compute(x.shape(), position, "positions");
  const auto element = [&](const Indices& i) {
    return cast(DType::float32,
                eq(positions(Indices(i.begin(), i.end() - 1)), expr::cast(DType::int32, i.back())));
  };
  return expr::compute(joined(x.shape(), Shape{count}), element, "one_hot");
}

/// A list with a value for each feature, or one for all.
PrimExpr for_feature(Call& call, std::string_view name, const expr::Tensor& values, const expr::Tensor& x,
                     const Indices& i) {
  if (values.shape()[0] == 1) return values(0);
  const int axis = x.rank() == 1 ? 0 : 1;
  call.shape_env.require_equal(x.shape()[axis], values.shape()[0],
                               fmt::format("{} must have one value, or one for each feature", name));
  return values(mod(flatten_index(i, x.shape()), values.shape()[0]));
}

expr::Tensor scaler(Call& call) {
  const expr::Tensor& x = input_of_least_rank(call, 0, 1);
  const auto list = [&](const char* name) { return floats(call, name, {std::ssize(call.reals(name))}); };
  const expr::Tensor offset = list("offset"), scale = list("scale");
  const DType wide = x.dtype() == DType::float64 ? DType::float64 : DType::float32;
  const auto element = [&](const Indices& i) {
    return cast(DType::float32, (cast(wide, x(i)) - cast(wide, for_feature(call, "offset", offset, x, i))) *
                                    cast(wide, for_feature(call, "scale", scale, x, i)));
  };
  return expr::compute(x.shape(), element, "scaled");
}

expr::Tensor imputer(Call& call) {
  const expr::Tensor& x = input_of_least_rank(call, 0, 1);
  const bool is_real = is_float(x.dtype());
  const char* const name = is_real ? "imputed_value_floats" : "imputed_value_int64s";
  call.require_attribute(name);
  const expr::Tensor values = expr::constant(
      is_real ? list_of(call.reals(name), x.dtype()) : list_of(call.integers(name), x.dtype()), "imputed");
  const double replaced = call.real("replaced_value_float", 0);
  const auto element = [&](const Indices& i) {
    const PrimExpr is_missing = !is_real
                                    ? eq(cast(DType::int64, x(i)), call.integer("replaced_value_int64", 0))
                                : std::isnan(replaced) ? is_nan(x(i))
                                                       : eq(x(i), replaced);
    return select(is_missing, for_feature(call, name, values, x, i), x(i));
  };
  return expr::compute(x.shape(), element, "imputed");
}

expr::Tensor binarizer(Call& call) {
  const DType dtype = call.input(0).dtype(), wide = dtype == DType::float32 ? dtype : DType::float64;
  return map(
      call.input(0),
      [&](const PrimExpr& x) { return cast(dtype, gt(cast(wide, x), call.real("threshold", 0))); }, "binary");
}

expr::Tensor normalizer(Call& call) {
  const expr::Tensor x = samples(call);
  const std::string_view norm = call.choice("norm", {"MAX", "L1", "L2"});
  const Over features(x.shape(), {1});
  const auto term = [&](const Indices& i) {
    const PrimExpr wide = cast(DType::float64, x(i));  // No sum of these overflows, and no square underflows.
    return norm == "MAX" ? wide : norm == "L1" ? abs(wide) : wide * wide;
  };
  const expr::Tensor norms = features.reduce(norm == "MAX" ? expr::reduce_max : expr::sum, term, "norm");
  const auto element = [&](const Indices& i) {
    const PrimExpr size = features.read(norms, i);
    return select(eq(size, 0), x(i),
                  cast(x.dtype(), cast(DType::float64, x(i)) / (norm == "L2" ? expr::sqrt(size) : size)));
  };
  return reshape(call, expr::compute(x.shape(), element, "normalized"), call.input(0).shape());
}

expr::Tensor extract_features(Call& call) {
  const expr::Tensor &given = input_of_least_rank(call, 0, 1),
                     x = given.rank() == 1 ? unsqueeze(call, given, 0) : given;
  const expr::Tensor indices = reshape(call, integer_input(call, 1), {product(call.input(1).shape())});
  const int last = x.rank() - 1;
  const auto element = [&](const Indices& i) {
    return x(with_index(i, last, checked_index(indices(i[last]), x.shape()[last], "the last axis of X")));
  };
  return expr::compute(with(x.shape(), last, indices.shape()[0]), element, "features");
}

expr::Tensor feature_vectorizer(Call& call) {
  const Integers widths = call.integers("inputdimensions");
  if (widths.size() != call.inputs().size() || widths.empty() || std::ranges::min(widths) < 0)
    fail(ErrorKind::value, "inputdimensions must have a size for each input");
  Tensors parts;
  for (const std::int64_t width : widths) {
    const expr::Tensor& x = input_of_least_rank(call, parts.size(), 1);
    const Dim rows = x.rank() == 1 ? 1 : x.shape()[0],
              columns = product(Dims(x.shape()).subspan(x.rank() == 1 ? 0 : 1));
    parts.push_back(embed(reshape(call, cast_to(DType::float32, x), {rows, columns}), {rows, width}, Shape(2),
                          expr::make_constant(DType::float32, 0)));
  }
  return concat(call, parts, 1);
}

// A map is its keys and its values, in the keys' order.

/// A row of zeros, with each value at the place that its key has. Those at `width` are dropped.
expr::Tensor spread(Call& call, const expr::Tensor& values, std::int64_t width,
                    FunctionRef<PrimExpr(const PrimExpr& key)> place) {
  const expr::Tensor all = delegate(call, "ScatterElements",
                                    {filled({Dim(width) + 1}, expr::make_constant(values.dtype(), 0)),
                                     map(call.input(0), place, "places"), values});
  return unsqueeze(call, slice_axis(all, 0, 0, width), 0);
}

const expr::Tensor& values_of_map(Call& call) {
  integer_input(call, 0);
  return input_of_shape(call, 1, input_of_rank(call, 0, 1).shape());
}

expr::Tensor dict_vectorizer(Call& call) {
  const Integers vocabulary = call.integers("int64_vocabulary");
  const Lookup lookup(list_of(vocabulary));
  const auto position = [&](const PrimExpr& key) { return lookup.position(key); };
  const expr::Tensor firsts = spread(call, values_of_map(call), std::ssize(vocabulary), position);
  // A word may stand in the vocabulary twice.
  const expr::Tensor words = constant_of(vocabulary, {std::ssize(vocabulary)}, "vocabulary", DType::int64);
  return expr::compute(
      firsts.shape(), [&](const Indices& i) { return firsts(0, position(words(i[1]))); }, "row");
}

expr::Tensor cast_map(Call& call) {
  const bool to_float = call.choice("cast_to", {"TO_FLOAT", "TO_INT64"}) == "TO_FLOAT";
  const expr::Tensor values = cast_to(to_float ? DType::float32 : DType::int64, values_of_map(call));
  if (call.choice("map_form", {"DENSE", "SPARSE"}) == "DENSE") return unsqueeze(call, values, 0);
  const std::int64_t width = positive_attribute(call, "max_map", 1);
  return spread(call, values, width, [&](const PrimExpr& key) {
    return checked_index(minimum(cast(DType::int64, key), width), Dim(width) + 1, "the keys");
  });
}

/// The program's edge pairs each row with the labels.
expr::Tensor zip_map(Call& call) {
  const expr::Tensor x = samples(call);
  call.shape_env.require_equal(x.shape()[1], std::ssize(call.integers("classlabels_int64s")),
                               "X must have a column for each label");
  return x;
}

}  // namespace

void define_preprocessing(Table& table) {
  table.add(row("ArrayFeatureExtractor", 1, "X Y -> Z", ""), extract_features);
  table.add(row("Binarizer", 1, "X -> Y", "threshold"), binarizer);
  table.add(row("CastMap", 1, "keys values -> Y", "cast_to map_form max_map",
                "No cast between strings and numbers"),
            cast_map);
  table.add(row("DictVectorizer", 1, "keys values -> Y", "int64_vocabulary"), dict_vectorizer);
  table.add(row("FeatureVectorizer", 1, "X* -> Y", "inputdimensions"), feature_vectorizer);
  table.add(row("Imputer", 1, "X -> Y",
                "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"),
            imputer);
  // Import restates CategoryMapper and the first LabelEncoder as the later one, whose direction does not
  // depend on the input's type.
  for (const char* type : {"CategoryMapper", "LabelEncoder"}) {
    table.add(
        row(type, 1, "X -> Y",
            "default_float default_int64 default_tensor keys_floats keys_int64s keys_tensor values_floats "
            "values_int64s values_tensor"),
        label_encoder);
  }
  table.add(row("Normalizer", 1, "X -> Y", "norm"), normalizer);
  table.add(row("OneHotEncoder", 1, "X -> Y", "cats_int64s zeros"), one_hot_encoder);
  table.add(row("Scaler", 1, "X -> Y", "offset scale"), scaler);
  table.add(row("ZipMap", 1, "X -> Z", "classlabels_int64s"), zip_map);
}

}  // namespace tensorkiln::ops::ml
