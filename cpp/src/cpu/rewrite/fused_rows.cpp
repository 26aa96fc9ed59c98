#include "cpu/rewrite/fused_rows.h"

namespace hetu {

const Primitive kCsrMatmulRelu{"csr_matmul_relu"};
const Primitive kUpdateRows{"update_rows"};

}  // namespace hetu
