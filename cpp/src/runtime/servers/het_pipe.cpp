#include "runtime/servers/het_pipe.h"

#include <algorithm>

#include "runtime/variable_store.h"

namespace hetu {
namespace {

/// `now` becomes its distance from `before`, times `scale`.
template <class T>
void to_change(const Tensor& now, const Tensor& before, double scale) {
  std::ranges::transform(now.values<T>(), before.values<T>(), now.values<T>().begin(),
                         [factor = static_cast<T>(scale)](T a, T b) { return (a - b) * factor; });
}

}  // namespace

HetPipe::HetPipe(std::shared_ptr<ServerClient> client, const VariableStore& store, double scale)
    : client_(std::move(client)), scale_(scale), first_replica_(store.job.topology->workers.replica() == 0) {
  std::vector<ServedTensor> tensors;
  for (const VariableStore::Record& record : store.records()) {
    if (record.role != StateSpec::Role::Trainable || store.replicas.is_per_rank(record.key)) continue;
    require(record.sharding.mesh.size() <= store.job.topology->workers.replica_count(), ErrorKind::Value,
            "\"{}\" lies on several workers of a replica, which hetpipe does not allow. Use pipedream", record.name);
    const TensorType type{arithmetic_dtype(record.whole->dtype), record.whole->shape};
    tensors.push_back({keys_.emplace_back(client_->fresh_key()), ServedTensor::Kind::Dense, type});
    if (record.tensor.defined())
      weights_.push_back({keys_.back(), record.tensor, Tensor::empty(type.shape, type.dtype)});
  }
  client_->declare(tensors);
  restart();
}

HetPipe::~HetPipe() {
  for (const int64_t key : keys_) client_->release(key);
}

void HetPipe::exchange() const {
  std::vector<ServerPush> pushes;
  std::vector<ServerPull> pulls;
  for (const Weight& weight : weights_) {
    const Tensor change = Tensor::empty(weight.pulled.shape(), weight.pulled.dtype());
    change.copy_from(weight.local);
    (change.dtype() == DType::Float64 ? to_change<double> : to_change<float>)(change, weight.pulled, scale_);
    pushes.push_back({weight.key, change});
    pulls.push_back({weight.key, weight.pulled});
  }
  client_->exchange(pushes, pulls)->wait();
  for (const Weight& weight : weights_) {
    weight.local.copy_from(weight.pulled);
    // The rounding to half precision is no change that training made.
    if (is_half(weight.local.dtype())) weight.pulled.copy_from(weight.local);
  }
}

void HetPipe::restart() const {
  for (const Weight& weight : weights_) {
    weight.pulled.copy_from(weight.local);
    if (first_replica_) client_->write(weight.key, 0, 0, weight.pulled);
  }
  client_->barrier();
}

}  // namespace hetu
