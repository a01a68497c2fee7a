// Turns a finished graph into OpenVINO's layers.
#pragma once

#include "targets/stage.h"

namespace cleave::openvino {

// "layers": leaves a model that is fit only to be written. Its last step throws Error with all that OpenVINO lacks.
Stage layers_stage(const StageContext& context);

}  // namespace cleave::openvino
