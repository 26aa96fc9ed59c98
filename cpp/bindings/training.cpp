#include <nanobind/stl/map.h>
#include <nanobind/stl/shared_ptr.h>

#include "bindings.h"
#include "callbacks.h"
#include "hetu/graph/precision.h"
#include "hetu/train/dataloader.h"
#include "hetu/train/initializers.h"
#include "hetu/train/optimizers.h"

namespace hetu::python {
namespace {

using nb::arg;

/// A schedule that the user wrote in Python.
class CallbackScheduler final : public Scheduler {
 public:
  using Get = std::function<double()>;
  using Save = std::function<std::string()>;
  using Load = std::function<void(std::string)>;

  /// `base` is that of a subclass of a built-in schedule, or null. Files with a bare state hold the base's.
  CallbackScheduler(Get get, Save save, Load load, std::shared_ptr<Scheduler> base)
      : Scheduler(0), get_(std::move(get)), save_(std::move(save)), load_(std::move(load)), base_(std::move(base)) {}

  double get() const override { return get_(); }
  std::string own_state() const override { return save_(); }
  void load_own_state(const std::string& bytes) override { load_(bytes); }
  void resume_state(const State& state) override {
    if (base_) base_->resume_state(state);
  }

 private:
  Get get_;
  Save save_;
  Load load_;
  std::shared_ptr<Scheduler> base_;
};

void bind_initializers(nb::module_& module) {
  nb::class_<init::Options>(module, "InitOptions").def(nb::init<std::string, bool>());
  module.def("zeros", init::zeros);
  module.def("ones", init::ones);
  module.def("constant", init::constant);
  module.def("random_uniform", init::random_uniform);
  module.def("random_normal", init::random_normal);
  module.def("truncated_normal", init::truncated_normal);
  module.def("xavier_normal", init::xavier_normal);
  module.def("xavier_uniform", init::xavier_uniform);
  module.def("he_normal", init::he_normal);
  module.def("he_uniform", init::he_uniform);
  module.def("lecun_normal", init::lecun_normal);
  module.def("lecun_uniform", init::lecun_uniform);
}

void bind_schedules(nb::module_& module) {
  nb::class_<Scheduler>(module, "Scheduler")
      .def("get", &Scheduler::get)
      .def("set", &Scheduler::set)
      .def("progress", &Scheduler::progress)
      .def("resume", [](Scheduler& schedule, const std::vector<double>& progress) { schedule.resume(progress); });
  nb::class_<CallbackScheduler, Scheduler>(module, "CallbackScheduler")
      .def(nb::init<CallbackScheduler::Get, CallbackScheduler::Save, CallbackScheduler::Load,
                    std::shared_ptr<Scheduler>>(),
           nb::arg("get"), nb::arg("save"), nb::arg("load"), nb::arg("base").none());
  nb::class_<FixedScheduler, Scheduler>(module, "FixedScheduler").def(nb::init<double>());
  nb::class_<StepScheduler, Scheduler>(module, "StepScheduler")
      .def(nb::init<double, int64_t, double, double>())
      .def("step", &StepScheduler::step);
  nb::class_<MultiStepScheduler, Scheduler>(module, "MultiStepScheduler")
      .def(nb::init<double, std::vector<int64_t>, double>())
      .def("step", &MultiStepScheduler::step);
  nb::class_<ExponentialScheduler, Scheduler>(module, "ExponentialScheduler")
      .def(nb::init<double, double, double>())
      .def("step", &ExponentialScheduler::step);
  nb::class_<CosineScheduler, Scheduler>(module, "CosineScheduler")
      .def(nb::init<double, int64_t, int64_t, double>())
      .def("step", &CosineScheduler::step);
  nb::class_<PlateauOptions>(module, "PlateauOptions")
      .def(nb::init<bool, double, int64_t, double, bool, int64_t, double>());
  nb::class_<ReduceOnPlateauScheduler, Scheduler>(module, "ReduceOnPlateauScheduler")
      .def(nb::init<double, const PlateauOptions&>())
      .def("step", &ReduceOnPlateauScheduler::step);
}

void bind_optimizers(nb::module_& module) {
  using Schedule = std::shared_ptr<Scheduler>;
  using Nodes = std::vector<Node>;
  using Number = std::optional<double>;
  nb::class_<LearningRate>(module, "LearningRate").def(nb::init<Schedule>());
  nb::class_<ParameterGroup>(module, "ParameterGroup")
      .def(nb::init<Nodes, std::optional<LearningRate>, double, Number, Number>(), arg(), arg().none(), arg(),
           arg().none(), arg().none());
  nb::class_<StepOptions>(module, "StepOptions")
      .def(nb::init<Number, int64_t, std::vector<ParameterGroup>, std::optional<Node>>(), arg().none(), arg(), arg(),
           arg() = nb::none());
  nb::class_<Optimizer>(module, "Optimizer")
      .def("apply_gradients",
           nb::overload_cast<const std::vector<Node>&, const std::vector<Node>&, const StepOptions&, const Site&>(
               &Optimizer::apply_gradients, nb::const_))
      .def("hyperparameters", &Optimizer::hyperparameters)
      .def("set_hyperparameter", &Optimizer::set_hyperparameter)
      .def("set_learning_rate", nb::overload_cast<double>(&Optimizer::set_learning_rate))
      .def("rate_set_by_hand", &Optimizer::rate_set_by_hand)
      .def("set_schedule",
           [](Optimizer& optimizer, const Schedule& schedule) { optimizer.set_learning_rate(schedule); });
  nb::class_<SGDOptimizer, Optimizer>(module, "SGDOptimizer").def(nb::init<double, double>());
  nb::class_<MomentumOptimizer, Optimizer>(module, "MomentumOptimizer").def(nb::init<double, double, bool, double>());
  nb::class_<AdaGradOptimizer, Optimizer>(module, "AdaGradOptimizer").def(nb::init<double, double, double, double>());
  nb::class_<AdamOptimizer, Optimizer>(module, "AdamOptimizer").def(nb::init<double, double, double, double, double>());
  nb::class_<RowWiseAdaGradOptimizer, Optimizer>(module, "RowWiseAdaGradOptimizer")
      .def(nb::init<double, double, double, double>());
  nb::class_<AdamWOptimizer, Optimizer>(module, "AdamWOptimizer")
      .def(nb::init<double, double, double, double, double, double>());
  module.def("schedule_state", schedule_state);
  module.def("load_schedule_state", load_schedule_state, arg("training"), arg("state"), arg("only_check") = false);
  HETU_BIND(gradient_norm);
  HETU_BIND(variables_to_train);
}

void bind_precision(nb::module_& module) {
  nb::enum_<Numerics>(module, "Numerics").value("FLOAT", Numerics::Float).value("FLEX16", Numerics::Flex16);
  nb::class_<LossScaling>(module, "LossScaling")
      .def(nb::init<>())
      .def(nb::init<std::optional<bool>, std::optional<double>, int64_t, int64_t, double, double>(), arg().none(),
           arg().none(), arg(), arg(), arg(), arg());
  nb::class_<Precision>(module, "Precision")
      .def(nb::init<>())
      .def_rw("amp", &Precision::amp)
      .def_rw("numerics", &Precision::numerics)
      .def_rw("check_nan", &Precision::check_nan)
      .def_rw("loss_scaling", &Precision::loss_scaling)
      .def_rw("black_list", &Precision::black_list)
      .def("validate", &Precision::validate);
}

}  // namespace

void bind_training(nb::module_& module) {
  bind_precision(module);
  bind_initializers(module);
  bind_schedules(module);
  bind_optimizers(module);

  nb::class_<LoaderOptions>(module, "LoaderOptions")
      .def(nb::init<std::string, std::optional<bool>, bool, bool, bool>(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg(), nb::arg());
  nb::class_<Dataloader>(module, "Dataloader")
      .def(nb::init<const Tensor&, int64_t, LoaderOptions>())
      .def_prop_ro("batch_size", &Dataloader::batch_size)
      .def_prop_ro("batch_num", &Dataloader::batch_num)
      .def_prop_ro("last_batch_size", &Dataloader::last_batch_size);
  module.def("dataloader_op", dataloader_op);
}

}  // namespace hetu::python
