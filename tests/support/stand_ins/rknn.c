/* A strict stand-in for librknnrt.so, with an encoder of two outputs. */
#include "device.h"

enum { SIDE = 32, TOKENS = 6, WIDTH = 64, OUTPUTS = 2, CONTEXT = 77, NHWC = 1, UINT8 = 3 };

typedef struct { uint32_t index, rank, dims[16]; char name[256]; uint32_t elements, size, format, rest[9]; } Tensor;
typedef struct { uint32_t index; uint8_t *pixels; uint32_t size; uint8_t raw; int32_t type, format; } Input;
typedef struct { uint8_t as_float, allocated; uint32_t index; float *values; uint32_t size; } Output;
_Static_assert(sizeof(Tensor) == 376 && sizeof(Input) == 32 && sizeof(Output) == 24, "rknn_api.h");

static enum { IDLE, SET, RUN, LENT } stage;
static uint16_t digest;
static bool hangs;

int rknn_init(uint64_t *context, const char *path, uint32_t size, uint32_t flags, void *extend) {
    char start[16] = "";
    REQUIRE(size == 0 && flags == 0 && !extend);
    FILE *file = fopen(path, "rb");
    REQUIRE(file && fread(start, 1, sizeof start - 1, file) && fclose(file) == 0);
    enter_npu(), leave_npu();
    *context = CONTEXT, hangs = strstr(start, "hangs");
    return strstr(start, "broken") ? -6 : 0;
}

int rknn_set_core_mask(uint64_t context, int mask) {
    REQUIRE(context == CONTEXT && (mask == 3 || mask == 7));
    return 0;
}

int rknn_query(uint64_t context, int question, void *answer, uint32_t size) {
    REQUIRE(context == CONTEXT && size == (question ? sizeof(Tensor) : 8));
    if (question == 0) memcpy(answer, (uint32_t[]){1, OUTPUTS}, size);
    else if (question == 1) *(Tensor *)answer = (Tensor){0, 4, {1, SIDE, SIDE, 3}, .format = NHWC};
    else *(Tensor *)answer = (Tensor){0, 3, {1, TOKENS, WIDTH}};
    return 0;
}

int rknn_inputs_set(uint64_t context, uint32_t count, Input *input) {
    REQUIRE(context == CONTEXT && stage == IDLE && count == 1 && input->index == 0 && !input->raw);
    REQUIRE(input->size == SIDE * SIDE * 3 && input->type == UINT8 && input->format == NHWC);
    uint8_t *corner = input->pixels, *centre = corner + 3 * (SIDE * SIDE + SIDE) / 2;
    NOTE("corner %d %d %d, centre %d %d %d\n",
         corner[0], corner[1], corner[2], centre[0], centre[1], centre[2]);
    digest = 0, stage = SET;
    for (uint32_t n = 0; n < input->size; n++) digest = digest * 31 + input->pixels[n] + (digest >> 9);
    return 0;
}

int rknn_run(uint64_t context, void *extend) {
    REQUIRE(context == CONTEXT && stage == SET && !extend);
    enter_npu();
    while (hangs) pause();
    leave_npu();
    stage = RUN;
    return 0;
}

int rknn_outputs_get(uint64_t context, uint32_t count, Output *outputs, void *extend) {
    REQUIRE(context == CONTEXT && stage == RUN && count == OUTPUTS && !extend);
    for (uint32_t n = 0; n < count; n++) {
        REQUIRE(outputs[n].as_float && !outputs[n].allocated && outputs[n].index == n);
        outputs[n].values = calloc(1, outputs[n].size = TOKENS * WIDTH * sizeof(float));
        for (int token = 0; token < TOKENS; token++)
            memcpy(outputs[n].values + token * WIDTH, (float[]){token, n, digest}, 3 * sizeof(float));
    }
    stage = LENT;
    return 0;
}

int rknn_outputs_release(uint64_t context, uint32_t count, Output *outputs) {
    REQUIRE(context == CONTEXT && stage == LENT && count == OUTPUTS);
    while (count--) free(memset(outputs[count].values, 0xFF, outputs[count].size));
    stage = IDLE;
    return 0;
}
