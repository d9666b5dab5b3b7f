#include "launch/files/yaml_reader.h"

#include <fmt/format.h>

#include <algorithm>

#include "launch/files/shell_reader.h"
#include "launch/flags/config_file.h"
#include "launch/source_text.h"
#include "launch/support.h"
#include "launch/text.h"
#include "launch/yaml.h"

namespace krait::launch {
namespace {

// Where SkyPilot, dstack, CI workflows and ConfigMaps keep shell scripts.
bool holds_script(const Yaml& node) {
  return lists("run commands script cmd", node.key) || node.key.ends_with(".sh") ||
         node.key.ends_with("_command");
}

// A recipe's variant names only the flags that differ from its base. Where it is zipped, each list holds
// a value for every variant, or one for all.
Yaml apply_override(Yaml flags, const Yaml& changes, std::optional<size_t> variant) {
  flags.line = changes.line;
  for (const Yaml& change : changes.items) {
    const bool picks = variant && change.kind == Yaml::Kind::kList && !change.items.empty();
    Yaml value = picks ? change.items[std::min(*variant, change.items.size() - 1)] : change;
    value.key = change.key;
    std::erase_if(flags.items, [&](const Yaml& flag) { return flag.key == change.key; });
    flags.items.push_back(std::move(value));
  }
  return flags;
}

size_t size_of(const Yaml& node) {
  size_t bytes = sizeof(Yaml) + node.key.size() + node.text.size();
  for (const Yaml& item : node.items) bytes += size_of(item);
  return bytes;
}

const Yaml* find_path(const Yaml* node, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) node = node != nullptr ? node->find(key) : nullptr;
  return node;
}

class YamlReader {
 public:
  explicit YamlReader(const std::filesystem::path& file) : file_(file), source_{printable(file.string())} {}

  std::vector<Launch> read(std::span<const Yaml> documents) {
    for (const Yaml& document : documents) walk(document, nullptr);
    for (const Yaml& document : documents) {
      if (launches_.empty() && holds_flags(document)) add_config(document, documents.size() == 1);
    }
    return std::move(launches_);
  }

 private:
  void walk(const Yaml& node, const Yaml* parent) {
    if (node.key.starts_with("x-")) return;  // Compose's templates, which count where they are used
    const bool is_service = parent != nullptr && parent->key == "services";
    const size_t found = launches_.size();
    if (node.kind == Yaml::Kind::kMapping &&
        (node.find("command") || node.find("args") || node.find("entrypoint"))) {
      read_container(node,
                     !node.find("args") && !node.find("env") && (is_service || node.find("entrypoint")));
    }
    if (launches_.size() > found) return;
    const Yaml* base = parent == nullptr ? find_path(&node, {"base", "backend"}) : nullptr;
    for (const Yaml& item : node.items) {
      if (parent != nullptr && node.key == "sglang_config" && holds_flags(item)) {
        add_recipe(item, parent->find(item.key + "_environment"));
      } else if (base != nullptr && item.key.contains("override")) {
        add_variants(item, *base);
      } else if (!holds_script(item) || !read_scripts(item, node)) {
        walk(item, &node);
      }
    }
  }

  // One script, or a list of its lines. Returns whether it launches anything.
  bool read_scripts(const Yaml& scripts, const Yaml& owner) {
    std::string text = scripts.text;
    for (const Yaml& item : scripts.items) text += item.text + "\n";
    if (scripts.kind == Yaml::Kind::kMapping || !mentions_server(text)) return false;
    ShellScope scope;
    if (const Yaml* image = owner.find("image")) scope.image = image->text;
    for (const std::string_view key : {"env", "envs"}) {
      if (const Yaml* variables = owner.find(key)) read_variables(*variables, false, scope);
    }
    const size_t found = launches_.size();
    ShellReader(source_, launches_).read_word_as_script({std::move(text)}, scripts.line, std::move(scope));
    return launches_.size() > found;
  }

  // Compose expands ${NAME} from the host; Kubernetes expands $(NAME) from the container's own variables.
  void read_container(const Yaml& container, bool is_compose) {
    ShellScope scope;
    if (const Yaml* image = container.find("image"))
      scope.image = is_compose ? compose_word(*image).text : image->text;
    if (const Yaml* variables = container.find(is_compose ? "environment" : "env")) {
      read_variables(*variables, is_compose, scope);
    }
    SimpleCommand command;
    for (const std::string_view key : {"entrypoint", "command", "args"}) {
      const Yaml* part = container.find(key);
      if (part == nullptr) continue;
      if (command.line == 0) command.line = part->line;
      if (part->kind == Yaml::Kind::kScalar) {
        const std::string text = replace_all(part->text, "$$", "$");
        ShellLexer lexer(text, is_compose ? host() : scope.variables, source_, {part->line, true});
        std::ranges::move(lexer.next().value_or(SimpleCommand{}).words, std::back_inserter(command.words));
      }
      for (const Yaml& item : part->items) {
        command.words.push_back(is_compose ? compose_word(item) : kubernetes_word(item, scope.variables));
      }
    }
    if (command.words.empty()) return;
    // With flags alone, the image's own entry point has to be the server.
    if (command.words[0].text.starts_with("--") && scope.image.contains("sglang")) {
      command.words.insert(command.words.begin(), {{"sglang"}, {"serve"}});
    }
    ShellReader(source_, launches_).read_command(std::move(command), scope);
  }

  // As a mapping, a list of NAME=value, or a list of {name, value}.
  void read_variables(const Yaml& variables, bool is_compose, ShellScope& scope) {
    for (const Yaml& item : variables.items) {
      if (const Yaml* name = item.find("name")) {
        const Yaml* value = item.find("value");
        scope.set(name->text,
                  value ? kubernetes_word(*value, scope.variables) : unknown_variable(name->text));
      } else if (const Word word = is_compose ? compose_word(item) : Word{item.text}; !item.key.empty()) {
        scope.set(item.key, word);
      } else if (const size_t equals = word.text.find('='); equals != std::string::npos) {
        scope.set(word.text.substr(0, equals), after_equals(word));
      }
    }
  }

  // The scalar as the inside of a double-quoted word, in which only variables are special.
  Word compose_word(const Yaml& scalar) {
    std::string quoted = replace_all(scalar.text, "\\", "\\\\");
    for (const auto& [from, to] : {std::pair{"\"", "\\\""}, {"`", "\\`"}, {"$$", "\\$"}}) {
      quoted = replace_all(quoted, from, to);
    }
    quoted = '"' + quoted + '"';
    std::vector<Word> words = ShellLexer(quoted, host(), source_, {scalar.line, true}).next()->words;
    return words.empty() ? Word{} : std::move(words[0]);
  }

  Word kubernetes_word(const Yaml& scalar, const Variables& variables) {
    constexpr std::string_view kNameLetters =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    Word word;
    std::string_view text = scalar.text;
    if (text.starts_with("{{") && text.ends_with("}}")) return unknown_variable("TEMPLATE_VALUE");
    for (size_t at = text.find("$("); at != std::string_view::npos; at = text.find("$(")) {
      const size_t end = std::min(text.find_first_not_of(kNameLetters, at + 2), text.size() - 1);
      const bool escaped = at > 0 && text[at - 1] == '$';
      if (escaped || text[end] != ')') {
        append(word, {std::string(text.substr(0, at - (escaped ? 1 : 0))) + "$("});
        text.remove_prefix(at + 2);
        continue;
      }
      const std::string_view name = text.substr(at + 2, end - at - 2);
      const auto found = variables.find(name);
      const Word value = found != variables.end() ? found->second->front() : unknown_variable(name);
      source_.charge(value.text.size() + value.unexpanded.size(), scalar.line);
      append(word, {std::string(text.substr(0, at))});
      append(word, value);
      text.remove_prefix(end + 1);
    }
    append(word, {std::string(text)});
    return word;
  }

  // The variables of this process, over those of the .env file beside the Compose file.
  Variables& host() {
    if (host_) return *host_;
    host_ = scope_of(process_environment()).variables;
    const std::filesystem::path path = file_.parent_path() / ".env";
    std::error_code ignored;
    if (!is_regular_file(path, ignored)) return *host_;
    const std::string text = read_source_text(path);
    ShellSource source{printable(path.string())};
    ShellLexer lexer(text, *host_, source, {});
    while (std::optional<SimpleCommand> line = lexer.next()) {
      for (Assignment& assignment : line->assignments) host_->try_emplace(assignment.name, assignment.values);
    }
    return *host_;
  }

  bool holds_flags(const Yaml& mapping) const {
    const auto is_flag = [&](const Yaml& member) {
      return !dialect_.match("--" + replace_all(member.key, "_", "-")).empty();
    };
    return mapping.kind == Yaml::Kind::kMapping &&
           2 * static_cast<size_t>(std::ranges::count_if(mapping.items, is_flag)) > mapping.items.size();
  }

  // Such a mapping often leaves the model to the command that uses it.
  Launch& add_flags(const Yaml& mapping, std::vector<Word> words) {
    source_.count_launch(mapping.line);
    Launch& launch = launches_.emplace_back(Launch{.line = mapping.line, .arguments = std::move(words)});
    if (!mapping.find("model-path") && !mapping.find("model") && !mapping.find("model_path")) {
      launch.arguments.insert(launch.arguments.begin(), {{"--model-path"}, unknown_variable("MODEL")});
    }
    return launch;
  }

  std::vector<Word> flags_of(const Yaml& mapping) const {
    std::vector<Word> words;
    for (ConfigEntry& entry : config_entries(mapping, dialect_))
      std::ranges::move(entry.words, std::back_inserter(words));
    return words;
  }

  void add_config(const Yaml& mapping, bool is_whole_file) {
    if (is_whole_file && has_yaml_suffix(file_)) {  // which SGLang reads itself
      add_flags(mapping, {{"--config"}, {file_.string()}});
    } else {
      add_flags(mapping, flags_of(mapping));
    }
  }

  // A Slurm recipe's launcher turns the keys into flags itself.
  void add_recipe(const Yaml& mapping, const Yaml* variables) {
    std::vector<Word> words = flags_of(mapping);
    for (Word& word : words) {
      if (word.text.starts_with("--")) std::ranges::replace(word.text, '_', '-');
    }
    Launch& launch = add_flags(mapping, std::move(words));
    if (variables == nullptr) return;
    for (const Yaml& variable : variables->items) launch.environment[variable.key] = {variable.text};
  }

  void add_variants(const Yaml& section, const Yaml& base) {
    const Yaml* roles = find_path(&section, {"backend", "sglang_config"});
    if (roles == nullptr) return;
    const bool is_zipped = section.key.starts_with("zip_");
    for (const Yaml& changes : roles->items) {
      const Yaml* flags = find_path(&base, {"sglang_config", changes.key});
      const Yaml inherited = flags != nullptr ? *flags : Yaml{.kind = Yaml::Kind::kMapping};
      size_t count = 1;
      for (const Yaml& change : changes.items) count = std::max(count, is_zipped ? change.items.size() : 1);
      for (size_t i = 0; i < count; ++i) {
        if (inherited.items.size() + changes.items.size() > kMaxCommandWords)
          source_.fail(changes.line, fmt::format("more than the limit of {} words", kMaxCommandWords));
        source_.charge(size_of(inherited) + size_of(changes), changes.line);
        add_recipe(apply_override(inherited, changes, is_zipped ? std::optional(i) : std::nullopt),
                   base.find(changes.key + "_environment"));
      }
    }
  }

  const std::filesystem::path& file_;
  const Dialect dialect_ = krait_dialect();
  ShellSource source_;
  std::optional<Variables> host_;
  std::vector<Launch> launches_;
};

}  // namespace

std::vector<Launch> find_yaml_launches(std::string_view text, const std::filesystem::path& file) {
  return YamlReader(file).read(parse_yaml(text, printable(file.string())));
}

}  // namespace krait::launch
