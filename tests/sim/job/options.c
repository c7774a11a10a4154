#include "job/options.h"

#include <sched.h>

#include "common/parse.h"
#include "common/process.h"

struct options options = {
    .cpu = ANY_CPU,
    .launches = 20,
    .waits = 1,
    .kernel_us = 100,
    .host_us = 4000,
    .seed = 1,
    .steps = UNTIL_TOLD,
    .warmup_factor = 3,
    .loader_cpu = ANY_CPU,
    .loaders = 1,
    .bunch = 1,
    .compiler = "ptxas",
};

static const struct option_spec specs[] = {
    {"--lib-dir", .text = &options.lib_dir},
    {"--name", .text = &options.name},
    {"--cpu", .number = &options.cpu, .max = CPU_SETSIZE - 1},
    {"--api", .number = &options.api, .choices = "driver|runtime"},
    {"--launches", .number = &options.launches, .min = 1},
    {"--kernel-us", .number = &options.kernel_us},
    {"--host-us", .number = &options.host_us},
    {"--rounds", .number = &options.rounds},
    {"--waits", .number = &options.waits, .max = MAX_WAITS},
    {"--wait", .number = &options.wait, .choices = "stream|event|context|copy|poll"},
    {"--blocking-sync", .flag = &options.blocking_sync},
    {"--jitter", .number = &options.jitter, .max = 100},
    {"--seed", .number = &options.seed, .max = UINT64_MAX},
    {"--launcher-thread", .flag = &options.launcher_thread},
    {"--graph", .flag = &options.graph},
    {"--loader-us", .number = &options.loader_us},
    {"--loader-cpu", .number = &options.loader_cpu, .max = CPU_SETSIZE - 1},
    {"--loaders", .number = &options.loaders, .min = 1, .max = MAX_LOADERS},
    {"--relays", .text = &options.relays},
    {"--logger", .flag = &options.logger},
    {"--bunch", .number = &options.bunch, .min = 1},
    {"--data", .text = &options.data},
    {"--port", .number = &options.port, .max = UINT16_MAX},
    {"--compiler", .text = &options.compiler},
    {"--world", .text = &options.world},
    {"--rank", .number = &options.rank},
    {"--ranks", .number = &options.ranks},
    {"--warmup-steps", .number = &options.warmup_steps},
    {"--warmup-factor", .factor = &options.warmup_factor},
    {"--steps", .number = &options.steps},
    {"--idle-threads", .number = &options.idle_threads, .max = 10000},
    {"--print-steps", .flag = &options.print_steps},
    {"--paused", .flag = &options.paused},
    {0},
};

void read_options(char **argv) {
    parse_options(argv, specs);
    if (options.waits > options.launches)
        fail(EXIT_USAGE, "--waits cannot exceed --launches: each wait follows at least one launch");
    if (options.loader_cpu != ANY_CPU && !options.loader_us && !options.relays && !options.logger)
        fail(EXIT_USAGE, "--loader-cpu needs --loader-us, --relays or --logger");
}
