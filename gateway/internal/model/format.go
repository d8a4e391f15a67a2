package model

import "slices"

// A field is what a value in an answer means.
type field uint8

const (
	noField field = iota

	// The numbers of a usage object.
	inputTotal       // includes what was cached
	inputBesideCache // excludes cacheRead and cacheWrite, but includes cachedPart and writtenPart
	cacheRead
	cacheWrite
	cachedPart
	writtenPart
	toolInput
	output
	thoughts
	grandTotal
	numberFields

	// Objects.
	eventObject
	usageObject
	earlyUsageObject // has only a first count of the output
	geminiUsageObject
	iterationObject
	errorObject
	blockObject
	itemObject
	mediaObject

	// Arrays.
	resultList
	iterationList

	// Booleans.
	isBackground

	// Strings.
	eventType
	modelName
	finishReason
	iterationType
	blockType
	blockName
	toolName
)

// A place describes the values at one path of a JSON document. What has no place is skipped.
type place struct {
	field field
	// isGenerated marks what the model wrote. Only its size is taken.
	isGenerated bool
	members     []member
	element     *place
}

type member struct {
	name  string
	place *place
}

func (p *place) member(name []byte) *place {
	for i := range p.members {
		if p.members[i].name == string(name) {
			return p.members[i].place
		}
	}
	return nil
}

func value(f field) *place                     { return &place{field: f} }
func object(f field, members ...member) *place { return &place{field: f, members: members} }
func list(f field, element *place) *place      { return &place{field: f, element: element} }

// with returns a copy of p that has more members.
func (p *place) with(members ...member) *place {
	wider := *p
	wider.members = slices.Concat(p.members, members)
	return &wider
}

// The places of all the formats together. Their names do not clash, so no
// answer has to be taken for one provider's before it is read.
var (
	generated = &place{isGenerated: true}

	anthropicCounts = []member{
		{"input_tokens", value(inputBesideCache)},
		{"output_tokens", value(output)},
		{"cache_read_input_tokens", value(cacheRead)},
		{"cache_creation_input_tokens", value(cacheWrite)},
	}
	iteration    = object(iterationObject, anthropicCounts...).with(member{"type", value(iterationType)})
	inputDetails = object(noField, member{"cached_tokens", value(cachedPart)}, member{"cache_write_tokens", value(writtenPart)})

	usage = object(usageObject, anthropicCounts...).with([]member{
		{"iterations", list(iterationList, iteration)},
		// OpenAI's Chat Completions, Responses and Realtime.
		{"prompt_tokens", value(inputTotal)},
		{"completion_tokens", value(output)},
		{"total_tokens", value(grandTotal)},
		{"prompt_tokens_details", inputDetails},
		{"input_tokens_details", inputDetails},
		{"input_token_details", inputDetails},
		// Gemini's Interactions.
		{"total_input_tokens", value(inputTotal)},
		{"total_cached_tokens", value(cachedPart)},
		{"total_tool_use_tokens", value(toolInput)},
		{"total_output_tokens", value(output)},
		{"total_thought_tokens", value(thoughts)},
		// Bedrock's Converse.
		{"inputTokens", value(inputBesideCache)},
		{"outputTokens", value(output)},
		{"cacheReadInputTokens", value(cacheRead)},
		{"cacheWriteInputTokens", value(cacheWrite)},
	}...)

	geminiUsage = object(geminiUsageObject, []member{
		{"promptTokenCount", value(inputTotal)},
		{"cachedContentTokenCount", value(cachedPart)},
		{"toolUsePromptTokenCount", value(toolInput)},
		{"candidatesTokenCount", value(output)},
		{"responseTokenCount", value(output)},
		{"thoughtsTokenCount", value(thoughts)},
		{"totalTokenCount", value(grandTotal)},
	}...)

	// A block of Anthropic's content, or an item of OpenAI's output.
	blockHead = []member{{"type", value(blockType)}, {"name", value(blockName)}}
	block     = object(blockObject, blockHead...).with([]member{
		{"text", generated},
		{"thinking", generated},
		{"input", generated},
		{"content", generated},
		{"arguments", generated},
	}...)

	toolCall = object(noField, []member{
		{"name", value(toolName)},
		{"arguments", generated},
		{"input", generated},
		{"args", generated},
	}...)

	// A chat message or a piece of one, or the delta of any other stream, which may be a string.
	delta = generated.with([]member{
		{"text", generated},
		{"content", generated},
		{"partial_json", generated},
		{"thinking", generated},
		{"signature", generated}, // holds the thinking that is not shown
		{"reasoning", generated},
		{"reasoning_content", generated},
		{"refusal", generated},
		{"function_call", toolCall},
		{"tool_calls", list(noField, object(noField, member{"function", toolCall}, member{"custom", toolCall}))},
	}...)
	choice = object(noField, member{"delta", delta}, member{"message", delta}, member{"text", generated})

	geminiContent = object(noField, member{"parts", list(noField, object(noField, []member{
		{"text", generated},
		{"functionCall", toolCall},
		{"executableCode", generated},
		{"inlineData", value(mediaObject)},
	}...))})
	candidate = object(noField, member{"content", geminiContent}, member{"finishReason", value(finishReason)})

	// Events wrap the answer so far. Its text is left out, because the deltas had it.
	wrapped = object(noField, []member{
		{"model", value(modelName)},
		{"background", value(isBackground)},
		{"error", value(errorObject)},
		{"content", value(resultList)},
		{"output", value(resultList)},
	}...)

	// An event is one of a stream, or a whole answer.
	event = object(eventObject, []member{
		{"type", value(eventType)},
		{"delta", delta},
		{"model", value(modelName)},
		{"choices", list(resultList, choice)},
		{"usage", usage},
		{"background", value(isBackground)},
		{"error", value(errorObject)},
		{"content", list(resultList, block)},
		{"output", list(resultList, block)},
		{"steps", list(resultList, block)},
		{"data", value(resultList)},
		{"content_block", block},
		{"item", object(itemObject, blockHead...).with(member{"encrypted_content", generated})},
		{"message", wrapped.with(member{"usage", object(earlyUsageObject, usage.members...)})},
		{"response", wrapped.with(member{"usage", usage}, member{"usageMetadata", geminiUsage})},
		{"interaction", wrapped.with(member{"usage", usage})},
		{"candidates", list(resultList, candidate)},
		{"modelVersion", value(modelName)},
		{"usageMetadata", geminiUsage},
		{"serverContent", object(noField, member{"modelTurn", geminiContent})},
		{"toolCall", object(noField, member{"functionCalls", list(noField, toolCall)})},
	}...)

	// A document is an event, or an array of them.
	document = &place{field: eventObject, members: event.members, element: event}
)
