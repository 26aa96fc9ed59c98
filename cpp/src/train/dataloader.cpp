#include <algorithm>
#include <array>
#include <cctype>

#include "core/parallel.h"
#include "ops/variable.h"
#include "primitives/primitives.h"
#include "train/batch_source.h"

namespace hetu {
namespace {

const Operator kDataloaderOp{"dataloader", {.fed = true}, [](Lowering& op) {
  const Value batch = op.take_feed();
  return cast(batch, default_dtype(batch.dtype()));
}};

Node loader_node(std::shared_ptr<const Payload> loaders, int64_t ahead, const Site& site) {
  auto node = std::make_shared<NodeData>(kDataloaderOp, std::vector<Node>{}, Attributes{{"ahead", ahead}}, site);
  node->payload = std::move(loaders);
  return finish(std::move(node));
}

bool names_an_evaluation(std::string name) {
  for (char& letter : name) {
    const auto code = static_cast<unsigned char>(letter);
    letter = std::isalpha(code) != 0 ? static_cast<char>(std::tolower(code)) : ' ';
  }
  name.insert(0, 1, ' ');
  return std::ranges::any_of(std::array{" val", " eval", " test", " dev", " pred", " infer"},
                             [&](const char* start) { return name.find(start) != std::string::npos; });
}

}  // namespace

Dataloader::Dataloader(const Tensor& data, int64_t batch_size, LoaderOptions options) : options_(std::move(options)) {
  require(data.defined() && !data.shape().empty() && data.shape()[0] > 0, ErrorKind::Shape,
          "the loader \"{}\" needs at least one row, but its data is {}", options_.name, data.type());
  require(batch_size > 0, ErrorKind::Value, "the batch size of the loader \"{}\" is {}, but must be at least 1",
          options_.name, batch_size);
  data_ = data.to(cpu()).to(options_.convert_lazily ? data.dtype() : default_dtype(data.dtype()));
  batch_size_ = std::min(batch_size, rows());
  forget_use();
}

Dataloader Dataloader::block(int64_t index, int64_t count) const {
  require(index >= 0 && index < count, ErrorKind::Value, "the loader \"{}\" has no block {} of {}", options_.name,
          index, count);
  require(count <= rows(), ErrorKind::Shape, "the loader \"{}\" has {} row(s), too few for {} replicas", options_.name,
          rows(), count);
  Dataloader part = *this;
  part.data_ = data_.rows(index * (rows() / count), rows() / count);
  part.batch_size_ = std::min(batch_size_, part.rows());
  part.forget_use();
  return part;
}

void Dataloader::forget_use() {
  const bool drops =
      options_.drop_last.value_or(options_.shuffle || options_.equal_batches || !names_an_evaluation(options_.name));
  use_ = std::make_shared<Use>();
  use_->batch_num = drops ? rows() / batch_size_ : ceil_div(rows(), batch_size_);
  use_->last_batch_size = batch_size_;
}

Node dataloader_op(const std::vector<Dataloader>& loaders, const Site& site) {
  require_argument(!loaders.empty(), kDataloaderOp, site, "give at least one loader");
  for (const Dataloader& loader : loaders) {
    const std::string& name = loader.options().name;
    const auto namesakes =
        std::ranges::count(loaders, name, [](const Dataloader& other) { return other.options().name; });
    require_argument(namesakes == 1, kDataloaderOp, site, "{} loaders are named \"{}\"", namesakes, name);
  }
  auto payload = std::make_shared<Loaders>();
  payload->list = loaders;
  return loader_node(std::move(payload), 0, site);
}

Node upcoming_batch(const Node& loader, const Site& site) {
  require_argument(&loader.data().op == &kDataloaderOp, kDataloaderOp, site, "{} is no dataloader_op", loader.data());
  return loader_node(loader.data().payload, loader.data().attributes.integer("ahead") + 1, site);
}

}  // namespace hetu
