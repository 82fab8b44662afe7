// The only file that includes CLI11, which splits the arguments and lays out the help.
#include "cli/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <optional>

#include "base/error.h"
#include "cli/flags/config_file.h"
#include "cli/flags/vllm.h"

namespace sluice::cli {
namespace {

struct Subcommand {
  std::string_view name;
  std::string_view summary;
  bool takes_config = false;
  Command (*parse)(const Subcommand&, std::vector<std::string>);
};

class HelpFormatter : public CLI::Formatter {
 public:
  HelpFormatter() { column_width(38); }

  // The positional argument is also a flag, and is listed there.
  std::string make_positionals(const CLI::App* /*app*/) const override { return ""; }

  std::string make_option_name(const CLI::Option* option, bool /*positional*/) const override {
    const bool negatable = !option->get_fnames().empty();
    return (negatable ? "--[no-]" : "--") + option->get_lnames().front();
  }
};

// Spells flags as the table does, and refuses the ones that are not in it.
void normalize(std::vector<std::string>& arguments, const Flags& flags) {
  for (std::string& argument : arguments) {
    if (argument == "--") break;
    const std::size_t end = std::min(argument.find('='), argument.size());
    std::string flag(expand_short_flag(std::string_view(argument).substr(0, end)));
    if (!flag.starts_with("--") || flag == "--help") continue;
    std::ranges::replace(flag, '_', '-');
    find_flag(flags, flag.substr(2), flag);
    argument.replace(0, end, flag);
  }
}

CLI::Option* declare(CLI::App& app, const Flag& flag, bool positional) {
  CLI::Option* option = nullptr;
  if (flag.is_switch()) {
    option = app.add_flag(fmt::format("--{0},!--no-{0}", flag.name));
  } else {
    option = app.add_option(positional ? fmt::format("{},--{}", flag.value_name, flag.name)
                                       : "--" + flag.name);
    option->type_name(flag.value_name);
  }
  option->description(flag.help)->take_last();
  if (flag.many) option->expected(1, -1)->allow_extra_args()->take_all();
  if (flag.help.empty()) option->group("");
  return option;
}

Setting read_setting(const Flag& flag, const CLI::Option& option) {
  Setting setting{flag.name, option.results(), "--" + flag.name};
  if (!flag.many) setting.values = {option.results().back()};
  if (flag.is_switch() && setting.values.front() == "false") {
    return {"no-" + flag.name, {"true"}, "--no-" + flag.name};
  }
  return setting;
}

// Returns the help if that is what was asked for. The first flag may be given without its name.
std::optional<Printout> read_flags(const Subcommand& command, std::vector<std::string> arguments,
                                   const Flags& flags) {
  Flags accepted = flags;
  if (command.takes_config) {
    accepted.push_back({"config", "FILE", "A YAML file of these settings; flags win over it"});
  }
  CLI::App app(std::string(command.summary), fmt::format("sluice {}", command.name));
  app.formatter(std::make_shared<HelpFormatter>());
  std::vector<const CLI::Option*> options;
  for (const Flag& flag : accepted) options.push_back(declare(app, flag, options.empty()));

  normalize(arguments, accepted);
  std::ranges::reverse(arguments);  // CLI11 takes them from the back
  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    return Printout{app.help()};
  } catch (const CLI::ParseError& error) {
    throw Error("{}; see 'sluice {} --help'", error.what(), command.name);
  }

  std::vector<Setting> settings;
  if (command.takes_config && !options.back()->empty()) {
    settings = read_config_file(options.back()->results().back());
  }
  for (std::size_t i = 0; i < flags.size(); ++i) {
    if (!options[i]->empty()) settings.push_back(read_setting(flags[i], *options[i]));
  }
  apply_settings(flags, settings);
  return std::nullopt;
}

template <class Options>
Command parse_as(const Subcommand& command, std::vector<std::string> arguments) {
  Options options;
  if (auto help = read_flags(command, std::move(arguments), flags_for(options))) return *help;
  return options;
}

constexpr auto kSubcommands = std::to_array<Subcommand>({
    {"serve", "Serve a model over OpenAI's HTTP API and gRPC", true, parse_as<ServeOptions>},
    {"chat", "Talk to a model in the terminal", false, parse_as<ChatOptions>},
    {"bench", "Measure any OpenAI-compatible server", false, parse_as<bench::Options>},
    {"eval", "Measure a model's perplexity, and compare it with another", false,
     parse_as<eval::Options>},
    {"place-experts", "Compute which rank should hold each expert, from a trace", false,
     parse_as<PlaceExpertsOptions>},
    {"selftest", "Check and time the kernels on this machine", false, parse_as<selftest::Options>},
});

Printout overview() {
  std::string text = "Usage: sluice COMMAND [FLAGS]\n\nCommands:\n";
  for (const Subcommand& command : kSubcommands) {
    text += fmt::format("  {:<15}{}\n", command.name, command.summary);
  }
  return {text +
          "\n'sluice COMMAND --help' lists its flags; 'sluice --version' prints the version.\n"};
}

}  // namespace

int run(const Printout& printout) {
  fmt::print("{}", printout.text);
  return EXIT_SUCCESS;
}

Command parse_command_line(std::vector<std::string> arguments) {
  if (arguments.empty()) throw Error("no command was given; see 'sluice --help'");
  const std::string name = arguments.front();
  if (name == "--help" || name == "-h" || name == "help") return overview();
  if (name == "--version") return Printout{"sluice " SLUICE_VERSION "\n"};

  const auto* command = std::ranges::find(kSubcommands, name, &Subcommand::name);
  if (command == kSubcommands.end())
    throw Error("'{}' is not a command; see 'sluice --help'", name);
  arguments.erase(arguments.begin());
  return command->parse(*command, std::move(arguments));
}

}  // namespace sluice::cli
