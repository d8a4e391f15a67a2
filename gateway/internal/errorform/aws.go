package errorform

import (
	"encoding/binary"
	"encoding/xml"
	"fmt"
	"net/http"
	"strings"
)

// CBORType is that of an answer in AWS's protocol rpc-v2-cbor.
const CBORType = "application/cbor"

const accessDenied = "AccessDeniedException"

func isAWS(r *http.Request) bool {
	return r.Header["Amz-Sdk-Invocation-Id"] != nil || signedService(r) != ""
}

// signedService reads "AWS4-... Credential=KEY/DATE/REGION/SERVICE/aws4_request, ...".
func signedService(r *http.Request) string {
	scope, _, isSigned := strings.Cut(r.Header.Get("Authorization"), "/aws4_request")
	if !isSigned {
		return ""
	}
	return scope[strings.LastIndexByte(scope, '/')+1:]
}

func awsForm(r *http.Request) Form {
	service, contentType := signedService(r), r.Header.Get("Content-Type")
	switch {
	case r.Header.Get("Smithy-Protocol") == "rpc-v2-cbor":
		return awsCBOR
	case r.Header["X-Amz-Target"] != nil:
		return awsJSON
	case service == "s3", service == "s3express", service == "s3-outposts", service == "s3-object-lambda":
		return s3XML
	case service == "ec2":
		return ec2XML
	case service == "route53", service == "cloudfront", strings.HasPrefix(contentType, "application/x-www-form-urlencoded"):
		return queryXML
	case service == "" && !strings.Contains(contentType, "json"):
		// Most unsigned requests are for public buckets.
		return s3XML
	}
	return awsJSON
}

var (
	s3XML    = xmlForm("<Error><Code>AccessDenied</Code><Message>%s</Message><RequestId>%s</RequestId></Error>")
	queryXML = xmlForm("<ErrorResponse><Error><Type>Sender</Type><Code>AccessDenied</Code><Message>%s</Message></Error><RequestId>%s</RequestId></ErrorResponse>")
	ec2XML   = xmlForm("<Response><Errors><Error><Code>UnauthorizedOperation</Code><Message>%s</Message></Error></Errors><RequestID>%s</RequestID></Response>")
)

func xmlForm(layout string) Form {
	return func(r Refusal) Answer {
		return Answer{http.StatusForbidden, "application/xml", fmt.Appendf([]byte(xml.Header), layout, xmlText(r.Message), xmlText(r.Record))}
	}
}

func xmlText(text string) string {
	var escaped strings.Builder
	_ = xml.EscapeText(&escaped, []byte(text)) // A builder takes everything.
	return escaped.String()
}

func awsJSON(r Refusal) Answer {
	return forbidden(jsonType, object{"__type": accessDenied, "message": r.Message})
}

// awsCBOR writes what awsJSON does, by RFC 8949.
func awsCBOR(r Refusal) Answer {
	const mapOfTwo, textWithLength32 = 0xa2, 0x7a
	body := []byte{mapOfTwo}
	for _, text := range []string{"__type", accessDenied, "message", r.Message} {
		body = binary.BigEndian.AppendUint32(append(body, textWithLength32), uint32(len(text)))
		body = append(body, text...)
	}
	return Answer{http.StatusForbidden, CBORType, body}
}
