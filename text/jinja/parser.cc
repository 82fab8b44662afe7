#include "text/jinja/parser.h"

#include <initializer_list>

#include "text/jinja/expression_parser.h"
#include "text/jinja/token_stream.h"

namespace sluice::text::jinja {
namespace {

using Kind = Token::Kind;
using Node = ast::Statement::Node;

// Each function for a tag starts after the tag's name and stops before its last %}.
class Parser {
 public:
  Parser(std::string_view source, ast::Program& program)
      : tokens_(source), program_(program), expressions_(tokens_, program) {}

  void run() {
    while (!tokens_.at(Kind::kEnd)) program_.body.push_back(statement());
    if (expressions_.unsupported().empty()) return;
    const ast::Expr first = expressions_.unsupported().front();
    throw TemplateError("line {}: unsupported {}", first->line,
                        std::get<ast::Apply>(first->node).description);
  }

 private:
  const ast::Statement* statement() {
    const Token& opener = tokens_.next();
    Node node;
    if (opener.kind == Kind::kData) {
      node = ast::Print{expressions_.make(ast::Literal{Value::string(opener.text)})};
    } else if (opener.kind == Kind::kPrintBegin) {
      node = ast::Print{expressions_.tuple()};
      tokens_.expect(Kind::kPrintEnd, "'}}'");
    } else {
      node = tag();
      tokens_.expect(Kind::kBlockEnd, "'%}'");
    }
    program_.statements.push_back({.node = std::move(node), .line = opener.line});
    return &program_.statements.back();
  }

  Node tag() {
    const std::string& name = tokens_.expect_name();
    if (name == "if") return if_tag();
    if (name == "for") return for_tag();
    if (name == "set") return set_tag();
    if (name == "macro") return macro_tag();
    if (name == "call") return call_tag();
    if (name == "with") return with_tag();
    if (name == "filter") return capture(nullptr, expressions_.filter(block_text()), "endfilter");
    // transformers' mark for text that is trained on. It only opens a scope.
    if (name == "generation") return ast::With{.body = block("endgeneration")};
    if (name == "break" || name == "continue") {
      if (!in_loop_) tokens_.fail(fmt::format("'{}' is outside a loop", name));
      return ast::Jump{name == "break" ? ast::Flow::kBreak : ast::Flow::kContinue};
    }
    const bool closes = name.starts_with("end") || name == "else" || name == "elif";
    tokens_.fail(fmt::format("{} tag '{}'", closes ? "unexpected" : "unsupported", name));
  }

  // Ends the current tag, and reads up to the name of the first tag that is one of `enders`.
  ast::Body body_until(std::initializer_list<std::string_view> enders) {
    const TokenStream::Level level(tokens_);
    tokens_.accept(":");
    tokens_.expect(Kind::kBlockEnd, "'%}'");
    const auto at_ender = [&](std::string_view ender) { return tokens_.at(ender, 1); };
    ast::Body body;
    while (!tokens_.at(Kind::kBlockBegin) || std::ranges::none_of(enders, at_ender)) {
      if (tokens_.at(Kind::kEnd)) tokens_.fail_expecting(fmt::format("'{}'", *enders.begin()));
      body.push_back(statement());
    }
    tokens_.next();
    return body;
  }

  ast::Body block(std::string_view ender) {
    ast::Body body = body_until({ender});
    tokens_.next();
    return body;
  }

  ast::If if_tag() {
    const std::size_t unsupported_before = expressions_.unsupported().size();
    ast::If node;
    do {
      const ast::Expr condition = expressions_.tuple(&ExpressionParser::unconditional);
      node.branches.emplace_back(condition, body_until({"endif", "elif", "else"}));
    } while (tokens_.accept("elif"));
    if (tokens_.next().text == "else") node.otherwise = block("endif");
    expressions_.unsupported().resize(unsupported_before);
    return node;
  }

  ast::For for_tag() {
    ast::For node;
    node.target = expressions_.tuple(&ExpressionParser::target);
    tokens_.expect("in");
    node.iterable = expressions_.tuple(&ExpressionParser::unconditional);
    if (tokens_.accept("if")) node.condition = expressions_.expression();
    node.recursive = tokens_.accept("recursive");
    const bool was_in_loop = std::exchange(in_loop_, true);
    node.body = body_until({"endfor", "else"});
    in_loop_ = was_in_loop;
    if (tokens_.next().text == "else") node.otherwise = block("endfor");
    return node;
  }

  Node set_tag() {
    const ast::Expr target = expressions_.tuple(&ExpressionParser::target);
    if (tokens_.accept("=")) return ast::Set{target, expressions_.tuple()};
    return capture(target, block_text(), "endset");
  }

  ast::Expr block_text() { return expressions_.make(ast::BlockText{}); }

  ast::Capture capture(ast::Expr target, ast::Expr filters, std::string_view ender) {
    while (tokens_.accept("|")) filters = expressions_.filter(filters);
    return {target, filters, block(ender)};
  }

  ast::With with_tag() {
    ast::With node;
    while (!tokens_.at(Kind::kBlockEnd)) {
      if (!node.bindings.empty()) tokens_.expect(",");
      const ast::Expr target = expressions_.target();
      tokens_.expect("=");
      node.bindings.push_back({target, expressions_.expression()});
    }
    node.body = block("endwith");
    return node;
  }

  ast::Macro macro_tag() {
    ast::Macro macro;
    macro.name = expressions_.intern(tokens_.expect_name());
    read_parameters(macro);
    read_body(macro, "endmacro");
    return macro;
  }

  ast::CallBlock call_tag() {
    ast::CallBlock node{};
    if (tokens_.at("(")) read_parameters(node.caller);
    const auto* call = std::get_if<ast::Call>(&expressions_.expression()->node);
    if (call == nullptr) tokens_.fail("'call' must call something");
    node.call = *call;
    read_body(node.caller, "endcall");
    return node;
  }

  void read_parameters(ast::Macro& macro) {
    tokens_.expect("(");
    while (!tokens_.accept(")")) {
      if (!macro.parameters.empty()) tokens_.expect(",");
      const ast::Name name = expressions_.intern(tokens_.expect_name());
      macro.parameters.push_back({name, tokens_.accept("=") ? expressions_.expression() : nullptr});
    }
  }

  void read_body(ast::Macro& macro, std::string_view ender) {
    const std::size_t varargs_before = expressions_.uses(ast::kVarargs);
    const std::size_t kwargs_before = expressions_.uses(ast::kKwargs);
    const bool was_in_loop = std::exchange(in_loop_, false);
    macro.body = block(ender);
    in_loop_ = was_in_loop;
    macro.uses_varargs = expressions_.uses(ast::kVarargs) > varargs_before;
    macro.uses_kwargs = expressions_.uses(ast::kKwargs) > kwargs_before;
  }

  TokenStream tokens_;
  ast::Program& program_;
  ExpressionParser expressions_;
  bool in_loop_ = false;
};

}  // namespace

std::unique_ptr<ast::Program> parse(std::string_view source) {
  auto program = std::make_unique<ast::Program>();
  Parser(source, *program).run();
  return program;
}

}  // namespace sluice::text::jinja
