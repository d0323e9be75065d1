/* Stands between ggml's BLAS back end and OpenBLAS, and makes it an NPU that a test can watch. */
#include <cblas.h>

#include "../support/stand_ins/device.h"
#include "ggml-backend-impl.h"
#include "ggml-blas.h"

enum { SOUND, OLD_ABI, GPU, CRASHES_AT_ONCE, CRASHES, CRASHES_IN_A_PROMPT, WRONG, IDLE, NO_DEVICE };
enum { TINY_MODELS_WIDTH = 64 };

static enum ggml_backend_dev_type gpu(ggml_backend_dev_t _) { return GGML_BACKEND_DEVICE_TYPE_GPU; }

static bool declines(ggml_backend_dev_t device, const struct ggml_tensor *op) { return false; }

__attribute__((constructor)) static void take_up_habit(void) {
    ggml_backend_reg_t entry = ggml_backend_blas_reg();
    ggml_backend_dev_t device = ggml_backend_reg_dev_get(entry, 0);
    if (HABIT == CRASHES_AT_ONCE) abort();
    if (HABIT == OLD_ABI) entry->api_version--;
    if (HABIT == GPU) device->iface.get_type = gpu;
    if (HABIT == IDLE) device->iface.supports_op = declines;
}

/* As ggml-rocket counts what it has computed on the CPU for want of the NPU. */
long ggml_backend_rocket_cpu_fallbacks(ggml_backend_t _) { return HABIT == NO_DEVICE; }

__typeof__(cblas_sgemm) __real_cblas_sgemm;

void __wrap_cblas_sgemm(CBLAS_ORDER order, CBLAS_TRANSPOSE turn_a, CBLAS_TRANSPOSE turn_b, int rows,
                        int columns, int width, float scale, const float *a, int stride_a,
                        const float *b, int stride_b, float keep, float *c, int stride_c) {
    if (HABIT == CRASHES || (HABIT == CRASHES_IN_A_PROMPT && width == TINY_MODELS_WIDTH)) abort();
    enter_npu();
    NOTE("product of %d x %d and %d, keeping %s MiB\n", rows, width, columns,
         getenv("ROCKET_CACHE_MB"));
    __real_cblas_sgemm(order, turn_a, turn_b, rows, columns, width, HABIT == WRONG ? -scale : scale,
                       a, stride_a, b, stride_b, keep, c, stride_c);
    leave_npu();
}
