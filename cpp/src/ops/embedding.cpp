#include "hetu/ops/embedding.h"

#include <bit>

#include "ops/embedding.h"
#include "ops/variable.h"
#include "primitives/along_axis.h"
#include "primitives/section.h"
#include "primitives/tables/embedding.h"
#include "tables/int8_rows.h"

namespace hetu {
namespace {

// Few lengths mean few plans.
constexpr size_t kLeastStringBytes = 16;
constexpr size_t kMostStringBytes = 4096;

Value checked_ids(Value ids, const Shape& table, std::optional<int64_t> padding = {}) {
  require_shape(!table.empty(), "a table needs an axis of rows");
  require(table[0] != 0 || may_equal(ids.count(), 0), ErrorKind::Index, "no id is in range: the table has 0 rows");
  if (padding && Size(table[0]).known()) {
    require(*padding >= -table[0] && *padding < table[0], ErrorKind::Index,
            "the padding id {} is out of range. The table has {} rows", *padding, table[0]);
    if (*padding < 0) *padding += table[0];
  }
  return check_range(kCheckIds, ids, table[0], padding);
}

Attributes padding_attributes(std::optional<int64_t> padding) {
  return {{"padded", padding.has_value()}, {"padding", padding.value_or(0)}};
}

Value integers_of(Value ids) { return is_floating(ids.dtype()) ? checked_naturals(ids) : cast(ids, DType::Int64); }

/// What was hashed into `ids`, in their arrangement. None unless they are hashes that have at most been moved.
Value before_hashing(Value ids) {  // NOLINT(misc-no-recursion): as deep as the moves of one lookup's ids nest
  const Instruction& maker = *ids.producer;
  if (maker.is(kHashIds)) {
    const Value earlier = before_hashing(maker.inputs[0]);
    return earlier ? earlier : maker.inputs[0];
  }
  if (maker.is(kCopy) || maker.is(kSwitch)) return before_hashing(maker.inputs[0]);
  if (maker.primitive->kind != PrimitiveKind::View && !maker.is(kConcat)) return {};
  Values sources;
  for (const Value input : maker.inputs) {
    if (!sources.emplace_back(before_hashing(input))) return {};
  }
  return ids.graph().emit(*maker.primitive, std::move(sources), {{DType::Int64, ids.shape()}}, maker.attributes);
}

Value without_padding(const Lowering& op, Value given, Value ids) {
  if (!op.flag("padded")) return ids;
  return select(equal(given, fill_like(given, op.integer("padding"))), fill_like(ids, -1), ids);
}

Value keys_of(const Lowering& op) {
  require(op[1].dtype() != DType::UInt8, ErrorKind::Type,
          "the keys are {}, as strings are. Pass those through hash_strings_op, and give numbers a wider dtype", op[1]);
  // NumPy makes floats of an empty list.
  require(!is_floating(op[1].dtype()) || op.context.checking_only() || op[1].shape().elements() == 0, ErrorKind::Type,
          "the keys are {}, but floats round large keys into one another. Give integers; a ParquetLoader converts "
          "a column by its dtypes",
          op[1]);
  return integers_of(op[1]);
}

/// The rows that a node reads whose inputs start with a table and ids. The last `unused` ids are not the user's.
Value checked_ids(const Lowering& op, Value unused = {}) {
  if (has_dynamic_rows(op[0].type())) {
    const NodeData& table = op.node.inputs[0].data();
    require_value(is_variable(table) && (op.context.checking_only() || !op[0].made_by(kSwitch)),
                  "a dynamic table must be looked up as it is, and outside cond. Compute on the rows that it gives");
    op.graph.origin.device = cpu();
    const Attributes attributes{{"table", table.id}, {"padded", op.flag("padded")}, {"padding", op.integer("padding")}};
    return emit(kFindRows, {keys_of(op), unused ? unused : fill(op.graph, {DType::Int64, {}}, 0)}, op[1].shape(),
                attributes);
  }
  if (!op.flag("padded")) return checked_ids(op[1], op[0].shape());
  // The padding is an id of the data, and its hash is that of real ids too.
  if (const Value given = before_hashing(op[1])) return without_padding(op, given, checked_ids(op[1], op[0].shape()));
  const bool may_be_hashed = op.context.checking_only() && is_hash(op.node.inputs[1].data());
  return checked_ids(op[1], op[0].shape(), may_be_hashed ? std::nullopt : std::optional(op.integer("padding")));
}

/// The table's rows at checked ids. Only those are widened, so that the table's gradient stays row-sparse.
Value rows_at(const Lowering& op, Value ids) {
  if (!op.has("int8_rows") || !op.flag("int8_rows")) return gather_rows(op[0], ids);
  require_shape(op[0].dtype() == DType::Int8 && op[0].rank() == 2 && may_fit(1, op[0].size(1)),
                "rows of int8 must be a matrix with a last column of scales, not {}", op[0]);
  const Value rows = gather_rows(op[0], ids);
  const int64_t width = op[0].shape()[1] - 1;
  const Value exponents = cast(slice_axis(rows, ids.rank(), width, 1), DType::Float32);
  return cast(slice_axis(rows, ids.rank(), 0, width), DType::Float32) * exp(exponents * kLogOfScaleStep);
}

/// The weights of the ids, if there is such an input.
Value bag_weights(const Lowering& op, size_t input) {
  if (op.inputs().size() <= input) return {};
  require_shape(may_match(op[input].shape(), op[1].shape()), "the weights {} must have the shape of the ids {}",
                op[input], op[1]);
  return op[input];
}

/// The rows of the bags, which are `shape`. The weights, if any, are the input `weights`.
Value bag_rows(const Lowering& op, const Shape& shape, Value offsets, Value padding, size_t weights) {
  const TensorType list{DType::Int64, {op[1].count()}};
  const auto in_bags = [&](Value ids) {
    return op.graph.emit(kAssignBags, {reshape(ids, list.shape), cast(offsets, DType::Int64), padding},
                         {list, list, {DType::Int64, {shape.count()}}});
  };
  const Value ids = in_bags(checked_ids(op, padding));
  Value rows = for_arithmetic(rows_at(op, ids));
  const Shape row = rows.shape().slice(1);
  const auto for_each_row = [&](Value factors, DType dtype) {
    return reshape(cast(factors, dtype), Shape{factors.count()}.followed_by(Shape::filled(row.rank(), 1)));
  };
  if (const Value factors = bag_weights(op, weights)) rows = rows * for_each_row(factors, rows.dtype());
  Value sums = identity(scatter_rows(ids.sibling(1), rows, Shape{shape.count()}.followed_by(row)));
  if (op.flag("mean")) {
    // A key that has no row counts as zeros.
    const Value counted =
        has_dynamic_rows(op[0].type())
            ? in_bags(without_padding(op, keys_of(op), fill(op.graph, {DType::Int64, op[1].shape()}, 0)))
            : ids;
    const Value counts = for_each_row(counted.sibling(2), sums.dtype());
    sums = sums / maximum(counts, fill_like(counts, 1));
  }
  return cast(reshape(sums, shape.followed_by(row)), is_half(op[0].dtype()) ? op[0].dtype() : sums.dtype());
}

/// Bags of one length, as a lookup and a sum. That keeps the axes of the ids, along which workers can divide them.
Value summed_lookups(const Lowering& op, const Shape& bags) {
  const Value ids = checked_ids(op);
  const Value rows = for_arithmetic(rows_at(op, ids));
  const Shape row = rows.shape().slice(ids.rank());
  const DType dtype = rows.dtype();
  const auto for_each_row = [&](Value factors) {
    return reshape(cast(factors, dtype), ids.shape().followed_by(Shape::filled(row.rank(), 1)));
  };
  const auto over_bags = [&](Value x) {
    return sum_to(x, bags.followed_by({1}).followed_by(x.shape().slice(ids.rank())));
  };
  const Value weights = bag_weights(op, 2);
  Value sums = over_bags(weights ? rows * for_each_row(weights) : rows);
  if (op.flag("mean")) {
    const Value counts = over_bags(for_each_row(less(fill_like(ids, -1), ids)));
    sums = sums / maximum(counts, fill_like(counts, 1));
  }
  return cast(reshape(sums, bags.followed_by(row)), is_half(op[0].dtype()) ? op[0].dtype() : sums.dtype());
}

template <bool Ragged>
void check_bag(const Attributes& attributes, size_t operands) {
  require_value(!attributes.flag("mean") || operands == (Ragged ? 3 : 2),
                "only a sum takes weights, and a mean does not");
  require_value(Ragged || !attributes.flag("last_offset"), "include_last_offset needs offsets");
}

const Operator kLookupOp{"embedding_lookup(table, ids; padded: bool = 0, padding: int = 0, int8_rows: bool = none)",
                         {.exact = kAllInputs, .no_gradient = only(1), .looks_up = true},
                         [](Lowering& op) { return rows_at(op, checked_ids(op)); }};

const Operator kBagOp{
    "embedding_bag(table, ids, weights?; padded: bool = 0, padding: int = 0, mean: bool = 0, last_offset: bool = 0, "
    "int8_rows: bool = none)",
    {.exact = kAllInputs, .no_gradient = only(1), .looks_up = true, .check = check_bag<false>},
    [](Lowering& op) {
  require_shape(op[1].rank() >= 2, "without offsets, the ids {} need a last axis for each bag's ids, and one before it",
                op[1]);
  const Shape bags = op[1].shape().slice(0, op[1].rank() - 1);
  if (op.graph.will_be_sharded) return summed_lookups(op, bags);
  const Value offsets = iota(op.graph, bags.count(), DType::Float64) * static_cast<double>(op[1].shape().back());
  return bag_rows(op, bags, offsets, fill(op.graph, {DType::Int64, {}}, 0), 2);
}};

const Operator kPaddingOp{
    "bag_padding", {.fed = true, .record_kind = RecordKind::Part}, [](Lowering& op) { return op.take_feed(); }};

void add_padding(NodeData& bag) {
  auto padding = std::make_shared<NodeData>(kPaddingOp, std::vector<Node>{}, Attributes{}, bag.site);
  padding->types = {{DType::Int64, {}}};
  bag.inputs.insert(bag.inputs.begin() + kBagPadding, finish(std::move(padding)));
}

const Operator kRaggedBagOp{
    "ragged_embedding_bag(table, ids, offsets, weights?; padded: bool = 0, padding: int = 0, mean: bool = 0, "
    "last_offset: bool = 0, int8_rows: bool = none)",
    {.exact = kAllInputs,
     .no_gradient = only(1, 2),
     .looks_up = true,
     .check = check_bag<true>,
     .prepare = add_padding},
    [](Lowering& op) {
  require_shape(op[1].rank() == 1, "with offsets, the ids {} must be a vector", op[1]);
  const Size bags = op[2].count() - op.integer("last_offset");
  require_shape(op[2].rank() == 1 && may_fit(0, bags), "the offsets {} must be a vector{}", op[2],
                op.flag("last_offset") ? " that ends with the count of ids" : "");
  return bag_rows(op, {bags}, op[2], op[kBagPadding], kBagWeights);
}};

const Operator kHashOp{"hash_ids(ids; buckets: int >= 1, seed: int = 0)",
                       {.exact = kAllInputs, .no_gradient = kAllInputs},
                       [](Lowering& op) { return emit(kHashIds, {integers_of(op[0])}, op[0].shape(), op.attributes); }};

const Operator kHashStringsOp{"hash_strings(bytes)", kExactNoGradient, [](Lowering& op) {
  // Until it is fed, a placeholder with no dtype counts as float32.
  const bool fits = op[0].dtype() == DType::UInt8 || op.node.inputs[0].data().guesses_dtype;
  require(op.context.checking_only() ? fits : op[0].dtype() == DType::UInt8, ErrorKind::Type,
          "it takes strings, which are uint8 with a last axis for their bytes, not {}", op[0]);
  require_shape(op[0].rank() > 0, "{} has no axis for the bytes of a string", op[0]);
  return op.graph.emit(kHashStrings, {op[0]}, {{DType::Int64, op[0].shape().slice(0, op[0].rank() - 1)}});
}};

const Operator kLookupGradientOp{
    "embedding_lookup_gradient(gradient, ids; shape: sizes)",
    {.exact = kAllInputs, .no_gradient = only(1)},
    [](Lowering& op) { return scatter_rows(checked_ids(op[1], op.list("shape")), op[0], op.list("shape")); }};

const Operator kOneHotOp{"one_hot(ids; classes: size >= 0, lenient: bool = 0)",
                         {.exact = kAllInputs, .no_gradient = kAllInputs},
                         [](Lowering& op) {
  const Shape shape = op[0].shape().followed_by({op.integer("classes")});
  const Value ids =
      op.flag("lenient") ? cast(op[0], DType::Int64) : check_range(kCheckIndices, op[0], shape.back(), -1);
  return op.graph.emit(kOneHot, {ids}, {{DType::Float32, shape}});
}};

}  // namespace

bool is_ragged_bag(const NodeData& node) { return &node.op == &kRaggedBagOp; }
bool is_hash(const NodeData& node) { return &node.op == &kHashOp || is_string_hash(node); }
bool is_string_hash(const NodeData& node) { return &node.op == &kHashStringsOp; }

Node embedding_lookup_op(const Node& table, const Node& ids, const Site& site) {
  return embedding_lookup_op(table, ids, std::nullopt, site);
}

Node embedding_lookup_op(const Node& table, const Node& ids, std::optional<int64_t> padding_id, const Site& site) {
  return apply(kLookupOp, {table, ids}, padding_attributes(padding_id), site);
}

Node embedding_bag_op(const Node& table, const Node& ids, const Node& offsets, const BagOptions& options,
                      const Site& site) {
  const bool mean = options.mode == BagMode::Mean;
  std::vector inputs{table, ids};
  if (offsets.defined()) inputs.push_back(offsets);
  if (options.weights.defined()) inputs.push_back(options.weights);
  const Attributes attributes =
      padding_attributes(options.padding_id).with({"mean", mean}).with({"last_offset", options.include_last_offset});
  return apply(offsets.defined() ? kRaggedBagOp : kBagOp, std::move(inputs), attributes, site);
}

Node hash_ids_op(const Node& ids, int64_t buckets, uint64_t seed, const Site& site) {
  return apply(kHashOp, {ids}, {{"buckets", buckets}, {"seed", seed}}, site);
}

Node hash_strings_op(const Node& strings, const Site& site) { return apply(kHashStringsOp, {strings}, {}, site); }

Tensor encode_strings(const std::vector<std::string_view>& strings) {
  size_t longest = kLeastStringBytes;
  for (const std::string_view text : strings) longest = std::max(longest, text.size());
  require_value(longest <= kMostStringBytes, "a string has {} bytes, over the limit of {}", longest, kMostStringBytes);
  const size_t length = std::bit_ceil(longest);
  const Tensor bytes = Tensor::full({std::ssize(strings), static_cast<int64_t>(length)}, 0, DType::UInt8);
  for (size_t i = 0; i < strings.size(); ++i) strings[i].copy(static_cast<char*>(bytes.data()) + i * length, length);
  return bytes;
}

Node dynamic_table(const std::string& name, const Node& row, const DynamicTableOptions& options, const Site& site) {
  const NodeData& model = row.data();
  require_argument(is_variable(model) && !model.states.front().value.defined() && !is_dynamic(model), kLookupOp, site,
                   "a dynamic table's rows start as an initializer's result does, but {} is none", model);
  StateSpec state = model.states.front();
  const TensorType& type = model.types.front();
  state.type = TensorType{type.dtype, Shape{kDynamicRows}.followed_by(type.shape)};
  state.dynamic = options;
  return make_variable(name, std::move(state), row.trainable(), site);
}

Node embedding_lookup_gradient_op(const Node& gradient, const Node& ids, const Shape& table_shape, const Site& site) {
  return apply(kLookupGradientOp, {gradient, ids}, {{"shape", table_shape}}, site);
}

Node one_hot_op(const Node& ids, int64_t classes, const Site& site) {
  return one_hot_op(ids, classes, OutOfRange::Error, site);
}

Node one_hot_op(const Node& ids, int64_t classes, OutOfRange out_of_range, const Site& site) {
  return apply(kOneHotOp, {ids}, {{"classes", classes}, {"lenient", out_of_range == OutOfRange::Zeros}}, site);
}

}  // namespace hetu
