# Adds edited copies of three of XGrammar's files to `sources`.

macro(open name)
  set(copy ${CMAKE_CURRENT_BINARY_DIR}/${name}.cc)
  file(READ ${root}/cpp/${name}.cc text)
  string(PREPEND text
    "// Changed for Sluice: see its cmake/xgrammar/patches.cmake.\n"
    "namespace sluice::text::grammar { void spend(long work); }\n"
    "using sluice::text::grammar::spend;\n")
endmacro()

# In `new`, @ stands for `old`.
function(replace old new)
  string(FIND "${text}" "${old}" at)
  if(at EQUAL -1)
    message(FATAL_ERROR "XGrammar no longer has the line to patch: ${old}")
  endif()
  string(REPLACE @ "${old}" new "${new}")
  string(REPLACE "${old}" "${new}" text "${text}")
  set(text "${text}" PARENT_SCOPE)
endfunction()

macro(save)
  file(WRITE ${copy}.new "${text}")
  file(COPY_FILE ${copy}.new ${copy} ONLY_IF_DIFFERENT)
  list(APPEND sources ${copy})
endmacro()

# Nothing that can be known of a grammar beforehand bounds the cost of its masks, so the loops are
# metered (text/grammar/budget.h).
open(earley_parser)
replace("void EarleyParser::Scan(const ParserState& state, const uint8_t ch) {" "@ spend(1);")
replace("auto [scanable, completable] = Predict(state, debug_print);" "spend(2); @")
replace("const auto& parent_states_map = rule_id_to_completable_states_[state.rule_start_pos];"
  "@ spend(parent_states_map.size() / 4);")
replace("const auto in_vec = [&](const ParserState& state_) {"
  "@ spend(rule_id_to_completable_states_.Back().size() / 4);")
save()

open(grammar_compiler)
replace("tmp_accepted_indices_.reserve(possible_token_num);"
  "@ spend(possible_token_num / 4 + grammar_->NumRules());")
# This walks the whole grammar for each new mask, and only ever changes a character class's.
replace("PopulateRepeatInteriorBitsets(grammar, tokenizer_info, &generated_cache);"
  "if (grammar->GetGrammarExpr(grammar->GetRule(state.rule_id).body_expr_id).type ==
       Grammar::Impl::GrammarExprType::kCharacterClass) @")
save()

# A token that holds an earlier one anywhere, not only as a prefix, would be rejected along with it.
open(tokenizer_info)
replace("token.find(prefix_stack.top().first)" "token.rfind(prefix_stack.top().first, 0)")
save()
