package facts

import (
	"net/http"
	"regexp"
	"strings"
)

// The Gemini API and Vertex AI, as the Python SDK google-genai 3.12.0 writes to
// them. An object there has no type: its fields say what it is, so the shapes are
// closed. The servers also take one object in place of a list.

var geminiContent = endpoint{api: geminiAPI, body: googleShape(geminiRequest.with(
	one(googleShape(geminiRequest)), "generateContentRequest",
))}

var geminiRequest = fields{
	"contents":          oneOrList(geminiTurn),
	"systemInstruction": oneOrList(geminiTurn),
	"tools":             oneOrList(geminiTool),
	// A cache can bring tools of its own.
	"cachedContent":     both(toolCalled("cachedContent"), stateCalled("cachedContent")),
	"continuationToken": stateCalled("continuationToken"),
	"store":             usesState,
	"generationConfig":  one(&shape{fields: inBothCases(fields{"responseFormat": oneOrList(geminiFormat)})}),
}.with(inert, "cacheControl labels model modelArmorConfig safetySettings serviceTier toolConfig")

// geminiFormat can name a bucket to which the provider writes a video.
var geminiFormat = googleShape(fields{
	"video": one(&shape{fields: inBothCases(fields{"gcsUri": fetchedURL})}),
}.with(inert, "audio image text"))

var geminiEmbedding = endpoint{api: geminiAPI, body: googleShape(geminiEmbeddingRequest.with(
	oneOrList(googleShape(geminiEmbeddingRequest)), "requests",
))}

var geminiEmbeddingRequest = fields{"content": one(geminiTurn)}.
	with(inert, "embedContentConfig model outputDimensionality taskType title")

var geminiTurn = googleShape(fields{"role": inert, "parts": oneOrList(geminiPart)})

var geminiMedia = fields{
	"fileData": one(googleShape(fields{"fileUri": fetchedURL}.with(inert, "displayName mimeType"))),
}.with(inert, `inlineData mediaProcessing mediaResolution audioMetadata documentMetadata imageMetadata
	spreadsheetMetadata videoMetadata`)

var geminiPart = googleShape(geminiMedia.
	with(one(geminiFunctionResponse), "functionResponse").
	with(inert, `text thought thoughtSignature functionCall partMetadata audioTranscription speechMetadata
		executableCode codeExecutionResult toolCall toolResponse`))

var geminiFunctionResponse = googleShape(fields{"parts": oneOrList(googleShape(geminiMedia))}.
	with(inert, "id name response scheduling willContinue"))

var geminiTool = googleShape(geminiTools())

func geminiTools() fields {
	tools := fields{
		"functionDeclarations": oneOrList(&shape{kinds: map[string]kind{"": {effect: runsInGuest}}}),
		"computerUse":          func(w *modelWalk, _ []byte, _ value) { w.add(guestTools, "computerUse") },
	}
	for name := range strings.FieldsSeq(`codeExecution enterpriseWebSearch exaAiSearch fileSearch googleMaps googleSearch
		googleSearchRetrieval mcpServers parallelAiSearch retrieval urlContext`) {
		tools[name] = toolCalled(name)
	}
	return tools
}

func googleShape(camelCase fields) *shape {
	return &shape{isClosed: true, fields: inBothCases(camelCase)}
}

var capital = regexp.MustCompile(`[A-Z]`)

// inBothCases adds the snake_case names, which Google's servers take as well.
func inBothCases(camelCase fields) fields {
	all := fields{}
	for name, read := range camelCase {
		all[name] = read
		all[strings.ToLower(capital.ReplaceAllString(name, "_$0"))] = read
	}
	return all
}

// isPlainGoogleCall reports whether Google's servers will read the body as JSON,
// and take no field from the URL. They also read protocol buffers.
func isPlainGoogleCall(query map[string][]string, header http.Header) bool {
	for name := range query {
		if name != "alt" && name != "$alt" && name != "key" {
			return false
		}
	}
	for _, contentType := range header.Values("Content-Type") {
		mediaType, _, _ := strings.Cut(contentType, ";")
		if !strings.EqualFold(strings.TrimSpace(mediaType), "application/json") {
			return false
		}
	}
	return true
}
