/* A strict stand-in for librkllmrt.so. Build it with -DVERSION='"1.3.0"' -DLAYOUT=130.
 *
 * It aborts on a misplaced field or a call out of order. Its tokens are bytes. The model file's
 * first line sets its habits (see `habit`), and the prompt can hold a cue (see `generate`).
 * What it remembers and reports follows measurements of 1.3.1 and 1.2.3 on an RK3588.
 */
#define _GNU_SOURCE
#include "device.h"
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>

const char banner[] = "RKLLM SDK (version: " VERSION " | target: Linux | build: stand-in)";

enum { YES = 256, NO, END_OF_TEXT, TURN_START, TURN_END, VOCABULARY = 264, WIDTH = 64 };
enum { NORMAL, WAITING, FINISH, ERROR };
enum { TEXT_INPUT, TOKEN_INPUT, EMBED_INPUT, MULTIMODAL_INPUT };
enum { LONGEST = 1 << 16, IMAGE_TOKENS = 6, IMAGE_OUTPUTS = 2, IMAGE_SIDE = 32 };

typedef struct { float top_p, temperature, repeat, frequency, presence; int32_t mirostat; float tau, eta; } Knobs;
typedef struct { int32_t top_k; Knobs knobs; } Sampling;
typedef struct { const char *start, *end, *content; } Tags;
typedef struct {
    const char *path;
    int32_t context, max_new_tokens, top_k, n_keep;
    Knobs knobs;
    bool skip_special;
#if LAYOUT >= 130
    bool ignore_eos, is_async;
#else
    bool is_async;
    Tags tags;
#endif
    struct {
        int32_t domain; int8_t embed_flash, cpus; uint32_t cpu_mask;
        uint8_t n_batch; int8_t cross_attention; uint8_t reserved[104];
    } extend;
} Param;
typedef struct {
    const char *role;
    bool thinking;
    int32_t type;
    union {
        const char *text;
        struct { int32_t *ids; size_t count; } tokens;
        struct {
            char *prompt; float *embed; size_t tokens, count;
#if LAYOUT >= 130
            Tags tags;
#endif
            size_t width, height;
#if LAYOUT >= 130
            uint8_t video_and_audio[LAYOUT == 130 ? 72 : 120];
#endif
        } images;
    };
} Input;
typedef struct {
    int32_t mode;
    struct { const char *name; } *lora;
    struct { int save; const char *path; } *cache;
#if LAYOUT >= 130
    Sampling *sampling; int keep_history; int32_t max_new_tokens;
#else
    int keep_history;
#endif
} Options;
typedef struct { const float *values; int width, rows; } Matrix;
typedef struct {
    const char *text; int32_t token; Matrix hidden, logits;
    struct { float prefill_ms; int prefill_tokens; float generate_ms; int generate_tokens; float mb; } perf;
} Result;
typedef struct { const char *path, *name; float scale; } Lora;
typedef int (*Callback)(Result *, void *, int);

_Static_assert(sizeof(Param) == (LAYOUT < 130 ? 208 : 184), "RKLLMParam");
_Static_assert(sizeof(Input) == (LAYOUT < 130 ? 64 : LAYOUT == 130 ? 160 : 208), "RKLLMInput");
_Static_assert(sizeof(Options) == (LAYOUT < 130 ? 32 : 40), "RKLLMInferParam");
_Static_assert(sizeof(Result) == 72, "RKLLMResult");

static Param param;
static Callback callback;
static char habits[1024], adapters[8][32], text[LONGEST + 1];
static float adapter_scales[8];
static int32_t prompt[LONGEST], held[LONGEST];
static int length, held_length, adapter_count;
static bool initialised, dirty, used, seeded, paused, template_off;
static volatile bool running, aborted;
static void *userdata;

/* The number after "name=" in the model file's first line. */
static int habit(const char *name, int otherwise) {
    char key[40];
    snprintf(key, sizeof key, " %s=", name);
    const char *at = strstr(habits, key);
    return at ? atoi(at + strlen(key)) : otherwise;
}

static FILE *console(void) { return habit("stderr", 0) ? stderr : stdout; }
#define SAY(...) (fprintf(console(), __VA_ARGS__), fputc('\n', console()))

static bool zero(const void *start, size_t size) {
    while (size--) if (((const char *)start)[size]) return false;
    return true;
}

static void check_sampling(int top_k, Knobs k) {
    REQUIRE(top_k >= 1 && top_k <= 1 << 20 && k.top_p >= 0 && k.top_p <= 1 && k.temperature >= 0);
    REQUIRE(k.repeat >= 0.01f && k.repeat <= 10 && k.mirostat >= 0 && k.mirostat <= 2);
}

Param rkllm_createDefaultParam(void) {
    return (Param){.context = 512, .max_new_tokens = -1, .top_k = 40, .n_keep = -1,
                   .knobs = {0.9f, 0.8f, 1.1f}, .skip_special = true};
}

static int load(void **handle, FILE *file) {
    char rest[2048] = "";
    SAY("I rkllm: rkllm-runtime version: " VERSION ", rknpu driver version: 0.9.%d", habit("driver", 8));
    usleep(1000 * habit("load_ms", 0));
    if (fread(rest, 1, sizeof rest - 1, file) && *rest) { /* The file says what to complain of. */
        SAY("%s", rest);
        if (habit("segfault", 0)) raise(SIGSEGV);
        if (habit("handle", 0)) *handle = &param;
        return habit("status", -1);
    }
    if (param.context > habit("limit", 16384)) {
        SAY("E rkllm: max_context[%d] must be less than the model's max_context_limit[%d]",
            param.context, habit("limit", 16384));
        return -1;
    }
    SAY("I stand-in: loaded in domain %d on cpus %#x", param.extend.domain, param.extend.cpu_mask);
    *handle = &param;
    return 0;
}

int rkllm_init(void **handle, Param *given, void *listener) {
    REQUIRE(!initialised);
    initialised = true, param = *given;
#if LAYOUT >= 130
    callback = *(Callback *)listener;
    REQUIRE(!param.ignore_eos && zero((void **)listener + 2, 4 * sizeof(void *)));
#else
    callback = (Callback)listener;
#endif
    check_sampling(param.top_k, param.knobs);
    REQUIRE(param.context > 0 && param.n_keep == -1 && !param.is_async);
    REQUIRE(param.extend.n_batch == 1 && param.extend.embed_flash == 1);
    REQUIRE(param.extend.cpus == 4 && __builtin_popcount(param.extend.cpu_mask) == 4);
    REQUIRE(param.extend.domain >= 0 && param.extend.domain < 16 && zero(param.extend.reserved, 104));
    struct rlimit descriptors;
    getrlimit(RLIMIT_NOFILE, &descriptors);
    REQUIRE(descriptors.rlim_cur >= 102400 || descriptors.rlim_cur == descriptors.rlim_max);

    FILE *file = fopen(param.path, "rb");
    REQUIRE(file && fseek(file, 8, SEEK_SET) == 0 && fgets(habits, sizeof habits, file));
    struct flock domain = {.l_type = F_WRLCK, .l_start = param.extend.domain, .l_len = 1};
    if (getenv("STAND_IN_DEVICE") && !habit("shares_domain", 0))
        REQUIRE(fcntl(open_device(), F_SETLK, &domain) == 0);
    enter_npu();
    allocate();
    int status = load(handle, file);
    leave_npu();
    fclose(file);
    return status;
}

static void emit(const char *piece, int token, int state) {
    Result result = {.text = piece, .token = token};
    int answer = callback(&result, userdata, state);
    REQUIRE(answer == 0 || answer == 1);
    paused = answer && token != TURN_END;
    usleep(habit("pace_us", 500));
}

/* A character's bytes are a token each. `split` says what the callbacks then carry:
 * 0 each its own byte, 1 all bytes so far, 2 nothing until the last has all, 3 only their ids,
 * 4 their ids, and the last has all bytes. */
static void emit_byte(const unsigned char *start, int at) {
    int first = at, split = habit("split", 4);
    while ((start[first] & 0xC0) == 0x80) first--;
    bool whole = (start[at + 1] & 0xC0) != 0x80;
    char piece[8] = "";
    if (split == 1 || ((split == 2 || split == 4) && whole)) memcpy(piece, start + first, at - first + 1);
    else if (split == 0 || whole) piece[0] = start[at];
    emit(*piece ? piece : NULL, split >= 3 || whole ? start[at] : 0, whole ? NORMAL : WAITING);
}

static void *straggle(void *run) {
    while (!running || userdata == run) usleep(100);
    callback(&(Result){.text = "LEAK", .token = 'L'}, run, NORMAL);
    return NULL;
}

static bool ends_with(const char *end) {
    return length >= strlen(end) && !strcmp(text + length - strlen(end), end);
}

/* `thinks`: 1 soundly, 2 takes "</think>" for the end and keeps it back, 3 ends its turn there. */
static char *thought(void) {
    if (ends_with("Hm.</think>")) return "say:Yes.;";
    if (!habit("thinks", 0) || !ends_with("assistant\n")) return NULL;
    return habit("thinks", 0) == 1 ? "say:<think>Hm.</think>Yes.;" : "say:<think>Hm.;";
}

/* Cues: "say:TEXT;" recites, and the words below misbehave. Without one, it babbles for ever. */
static int generate(uint32_t seed, int limit, bool random) {
    const char *cue = random && strstr(text, "hot:") ? "hot:" : "say:"; /* "hot:" when sampling. */
    char *script = thought() ?: strstr(text, cue), *end = script ? strchr(script, ';') : NULL;
    bool tells_end = habit("eos", 1) && !(habit("thinks", 0) == 2 && ends_with("assistant\n"));
    if (strstr(text, "!hang")) for (;;) pause();
    if (random) seed ^= rand();
    for (int n = 0, late = habit("late", 0); n < limit && !paused; n++) {
        if (aborted && !strstr(text, "!freeze") && late-- <= 0) break;
        if (n == 3 && strstr(text, "!crash")) SAY("ggml.c:1: GGML_ASSERT(n) failed"), raise(SIGSEGV);
        if (n == 3 && strstr(text, "!freeze")) for (;;) pause();
        if (n == 3 && strstr(text, "!error")) return callback(NULL, userdata, ERROR), -1;
        if (n == 3 && strstr(text, "!fail")) return -1;
        if (end && script + 4 + n == end) {
            if (strstr(text, "!other-end")) emit("<|endoftext|>", END_OF_TEXT, NORMAL), end = NULL;
            else if (tells_end) emit(param.skip_special ? "" : "<|im_end|>", TURN_END, NORMAL);
            if (end) break;
        }
        unsigned char letter[2] = {strstr(text, "!loop") ? "abc"[n % 3] : 'a' + (seed * 2654435761u >> 16) % 26};
        seed = seed * 31 + *letter; /* As in a prompt, so a reply read again goes on the same. */
        if (strstr(text, "!pad")) emit("[PAD151935]", 151935, NORMAL);
        else if (end) emit_byte((unsigned char *)script + 4, n);
        else emit_byte(letter, 0);
    }
    return 0;
}

static void deliver_rows(int mode) {
    int width = mode == 1 ? WIDTH : VOCABULARY;
    float *values = calloc(length * width, sizeof(float)), *last = values + (length - 1) * width;
    for (int n = 0; !used && n < length; n++) { /* Without a clear, the second comes out as zeros. */
        if (mode == 1) last[prompt[n] % WIDTH] += 1;
        else last[YES] += prompt[n] == '+', last[NO] = 1;
    }
    Result result = {0};
    *(mode == 1 ? &result.hidden : &result.logits) = (Matrix){values, width, length};
    int answer = callback(&result, userdata, NORMAL);
    REQUIRE(answer == 0 || (answer == 2 && LAYOUT >= 130));
    memset(values, 0xFF, length * width * sizeof(float));
    free(values);
}

static uint32_t read_images(Input *input) {
#if LAYOUT >= 130
    Tags tags = input->images.tags;
    REQUIRE(zero(input->images.video_and_audio, sizeof input->images.video_and_audio));
#else
    Tags tags = param.tags;
#endif
    REQUIRE(!strcmp(tags.start, "<|vision_start|>") && !strcmp(tags.end, "<|vision_end|>"));
    REQUIRE(!strcmp(tags.content, "<|image_pad|>") && template_off == !param.skip_special && !used);
    REQUIRE(input->images.width == IMAGE_SIDE && input->images.height == IMAGE_SIDE);
    size_t marks = 0, rows = input->images.count * IMAGE_TOKENS * IMAGE_OUTPUTS;
    for (char *at = input->images.prompt; (at = strstr(at, "<image>")); at++) marks++;
    REQUIRE(marks == input->images.count && input->images.tokens == IMAGE_TOKENS);
    uint32_t seed = 0;
    for (size_t row = 0; row < rows; row++) { /* The encoder numbers each row. */
        float *values = input->images.embed + row * WIDTH;
        REQUIRE(values[0] == row / IMAGE_OUTPUTS % IMAGE_TOKENS && values[1] == row % IMAGE_OUTPUTS);
        seed = seed * 31 + (uint32_t)values[2];
    }
    return seed;
}

static uint32_t read_prompt(Input *input) {
    uint32_t seed = input->type == MULTIMODAL_INPUT ? read_images(input) : 0;
    REQUIRE(zero(input + 1, 64) && !input->thinking);
    if (input->type == TOKEN_INPUT) {
        REQUIRE(!input->role && zero(&input->images.tokens, sizeof input->images - 16));
        REQUIRE((length = input->tokens.count) > 0 && length < LONGEST);
        memcpy(prompt, input->tokens.ids, length * sizeof *prompt);
    } else {
        REQUIRE(input->type == MULTIMODAL_INPUT || (input->type == TEXT_INPUT && !template_off));
        REQUIRE(!strcmp(input->role, "user") && (length = strlen(input->text)) < LONGEST);
        REQUIRE(!habit("adds_bos", 0) || strncmp(input->text, "<bos>", 5));
        for (int n = 0; n < length; n++) prompt[n] = (unsigned char)input->text[n];
    }
    for (int n = 0; n < length; n++) {
        REQUIRE(prompt[n] >= 0 && prompt[n] < VOCABULARY);
        text[n] = prompt[n] > 0 && prompt[n] < 256 ? prompt[n] : '|';
        seed = seed * 31 + prompt[n];
    }
    text[length] = 0;
    return seed;
}

/* The last prompt is all that it remembers, or else a file that was loaded since. A recurrent model
 * can build only on the whole of a file. */
static int reusable(void) {
    int shared = 0;
    while (shared < held_length && shared < length && held[shared] == prompt[shared]) shared++;
    if (habit("recurrent", 0)) return !seeded ? 0 : shared == held_length && shared < length ? shared : -1;
    return seeded || habit("reuse", 1) ? shared : 0;
}

static void save(const char *path) {
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(&length, sizeof length, 1, file) && fwrite(prompt, sizeof *prompt, length, file));
    REQUIRE(fflush(file) == 0 && ftruncate(fileno(file), length * habit("token_bytes", 8)) == 0);
    fclose(file);
}

static int run(Input *input, Options *options) {
    uint32_t seed = read_prompt(input);
    Sampling sampling = {param.top_k, param.knobs};
    int limit = param.max_new_tokens > 0 ? param.max_new_tokens : LONGEST;
#if LAYOUT >= 130
    if (options->sampling) sampling = *options->sampling;
    if (options->max_new_tokens > 0) limit = options->max_new_tokens;
#endif
    check_sampling(sampling.top_k, sampling.knobs);
    if (getenv("RKLLM_LOG_LEVEL") || habit("talkative", 0)) SAY("I rkllm: prompt: %s", text);
    if (length > param.context - 4)
        return SAY("E rkllm: prompt is greater than max context"), habit("status", 0);
    if (options->mode) return deliver_rows(options->mode), 0;
    if (options->lora) {
        int n = 0;
        while (n < adapter_count && strcmp(adapters[n], options->lora->name)) n++;
        REQUIRE(n < adapter_count);
        seed += (int)(1000 * adapter_scales[n]);
    }
    int reused = reusable();
    if (reused < 0) return SAY("E rkllm: the prompt must begin with the whole cache"), -1;
    if (options->cache && options->cache->save) {
        if (habit("recurrent", 0) && LAYOUT < 131) return SAY("E rkllm: does not support kv cache reuse"), -1;
        if (habit("saves", 1)) save(options->cache->path);
    }
    NOTE("read %d\n", length - reused);
    memcpy(held, prompt, sizeof held), held_length = length;
    usleep(habit("read_us", 0) * (length - reused));
    if (strstr(text, "!show")) NOTE("top_k %d, temperature %.2f, penalty %.2f, tau %.2f, text %s\n",
        sampling.top_k, sampling.knobs.temperature, sampling.knobs.presence, sampling.knobs.tau, text);

    if (generate(seed, limit, sampling.knobs.temperature > 0 && sampling.top_k > 1)) return -1;
    if (aborted && habit("straggler", 0)) pthread_create(&(pthread_t){0}, NULL, straggle, userdata);
    Result last = {.perf.prefill_tokens = length - reused};
    if (!paused && (!aborted || habit("finish", 1))) callback(&last, userdata, FINISH);
    return aborted ? habit("abort_status", 0) : 0;
}

int rkllm_run(void *handle, Input *input, Options *options, void *context) {
    REQUIRE(handle == &param && !running && !dirty && options->keep_history == 0);
    enter_npu();
    userdata = context, aborted = paused = false, running = true;
    uint32_t before = neighbours();
    int status = run(input, options);
    if (before & ~neighbours()) NOTE("memory was freed during a run\n");
    running = seeded = false, used = true, dirty = aborted || paused || input->type == MULTIMODAL_INPUT;
    leave_npu();
    return status;
}

int rkllm_abort(void *handle) {
    REQUIRE(handle == &param);
    aborted = true;
    return 0;
}

int rkllm_clear_kv_cache(void *handle, int keep_system, int *start, int *end) {
    REQUIRE(handle == &param && !running && !keep_system && !start && !end);
    held_length = 0, dirty = used = seeded = false;
    return 0;
}

int rkllm_set_chat_template(void *handle, const char *system, const char *before, const char *after) {
    REQUIRE(handle == &param && !running && !*system && !*before && !*after);
    template_off = true, held_length = 0;
    return 0;
}

int rkllm_load_lora(void *handle, Lora *lora) {
    REQUIRE(handle == &param && !running && access(lora->path, R_OK) == 0 && adapter_count < 8);
    for (int n = 0; n < adapter_count; n++) REQUIRE(strcmp(adapters[n], lora->name));
    snprintf(adapters[adapter_count], sizeof *adapters, "%s", lora->name);
    adapter_scales[adapter_count++] = lora->scale;
    return 0;
}

int rkllm_load_prompt_cache(void *handle, const char *path) {
    REQUIRE(handle == &param && !running);
    FILE *file = fopen(path, "rb");
    seeded = file && fread(&held_length, sizeof held_length, 1, file) && held_length <= LONGEST;
    held_length = seeded ? fread(held, sizeof *held, held_length, file) : 0;
    if (file) fclose(file);
    return seeded ? 0 : -1;
}

int rkllm_release_prompt_cache(void *handle) {
    REQUIRE(handle == &param && !running);
    seeded = false, held_length = 0;
    return 0;
}

int rkllm_is_running(void *handle) {
    REQUIRE(!"its meaning differs between releases");
    return 0;
}
