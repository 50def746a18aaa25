// The tour of ../expected.ts, with the Go SDK. It checks the MD5 of each body.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"
)

const body = "<a href=\"x\">&amp; é 日本 😀\r\n\t+%20 ]]></a>"

var (
	ctx        = context.Background()
	endpoint   = os.Getenv("AWS_ENDPOINT_URL")
	client     = clientWith(os.Getenv("AWS_SECRET_ACCESS_KEY"))
	attributes = map[string]types.MessageAttributeValue{
		"text":  {DataType: new("String"), StringValue: new("é <&>")},
		"count": {DataType: new("Number.int"), StringValue: new("42")},
		"bytes": {DataType: new("Binary"), BinaryValue: []byte{0, 1, 255}},
	}
)

func clientWith(secret string) *sqs.Client {
	key := func(context.Context) (aws.Credentials, error) {
		return aws.Credentials{AccessKeyID: os.Getenv("AWS_ACCESS_KEY_ID"), SecretAccessKey: secret}, nil
	}
	return sqs.New(sqs.Options{BaseEndpoint: &endpoint, Region: os.Getenv("AWS_REGION"), Credentials: aws.CredentialsProviderFunc(key)})
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func wordsOf[T any](items []T, word func(T) *string) (words []string) {
	for _, item := range items {
		words = append(words, *word(item))
	}
	return words
}

func sorted(words []string) string {
	return strings.Join(slices.Sorted(slices.Values(words)), " ")
}

func create(name string, attributes map[string]string) *string {
	return must(client.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: new("go-" + name), Attributes: attributes})).QueueUrl
}

func attribute(url *string, name types.QueueAttributeName) string {
	input := sqs.GetQueueAttributesInput{QueueUrl: url, AttributeNames: []types.QueueAttributeName{name}}
	return must(client.GetQueueAttributes(ctx, &input)).Attributes[string(name)]
}

func receive(url *string, waitSeconds int32) []types.Message {
	return must(client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{
		QueueUrl:                    url,
		MaxNumberOfMessages:         10,
		WaitTimeSeconds:             waitSeconds,
		MessageAttributeNames:       []string{"All"},
		MessageSystemAttributeNames: []types.MessageSystemAttributeName{"All"},
	})).Messages
}

func queues() *string {
	url := create("plain", map[string]string{"VisibilityTimeout": "600"})
	fmt.Println("url", strings.TrimPrefix(*url, endpoint))
	listed := must(client.ListQueues(ctx, &sqs.ListQueuesInput{QueueNamePrefix: new("go-p")})).QueueUrls
	fmt.Println("listed", strings.ReplaceAll(sorted(listed), endpoint, ""))
	fmt.Println("timeout", attribute(url, "VisibilityTimeout"))
	return url
}

func oneMessage(url *string) {
	sent := must(client.SendMessage(ctx, &sqs.SendMessageInput{QueueUrl: url, MessageBody: new(body), MessageAttributes: attributes}))
	fmt.Println("sent", *sent.MD5OfMessageBody, *sent.MD5OfMessageAttributes)
	first := receive(url, 0)[0]
	fmt.Printf("received %x %s\n", *first.Body, *first.MD5OfMessageAttributes)
	for _, name := range slices.Sorted(maps.Keys(first.MessageAttributes)) {
		value := first.MessageAttributes[name]
		fmt.Printf("attribute %s %s %x%x\n", name, *value.DataType, aws.ToString(value.StringValue), value.BinaryValue)
	}
	must(client.ChangeMessageVisibility(ctx, &sqs.ChangeMessageVisibilityInput{QueueUrl: url, ReceiptHandle: first.ReceiptHandle, VisibilityTimeout: 0}))
	again := receive(url, 20)[0]
	id := "other"
	if *again.MessageId == *sent.MessageId {
		id = "same"
	}
	fmt.Println("again", again.Attributes["ApproximateReceiveCount"], id)
	must(client.DeleteMessage(ctx, &sqs.DeleteMessageInput{QueueUrl: url, ReceiptHandle: again.ReceiptHandle}))
	fmt.Println("in flight", attribute(url, "ApproximateNumberOfMessagesNotVisible"))
}

func fifoBatches() {
	url := create("ordered.fifo", map[string]string{"FifoQueue": "true"})
	var entries []types.SendMessageBatchRequestEntry
	for index, pair := range [][2]string{{"one", "a"}, {"two", "b"}, {"repeat", "a"}, {"three", "c"}} {
		entries = append(entries, types.SendMessageBatchRequestEntry{
			Id: new(fmt.Sprint("e", index)), MessageBody: &pair[0], MessageGroupId: new("g"), MessageDeduplicationId: &pair[1],
		})
	}
	sent := must(client.SendMessageBatch(ctx, &sqs.SendMessageBatchInput{QueueUrl: url, Entries: entries}))
	fmt.Println("batch sent", sorted(wordsOf(sent.Successful, func(each types.SendMessageBatchResultEntry) *string { return each.Id })))
	messages := receive(url, 0)
	fmt.Println("batch received", strings.Join(wordsOf(messages, func(each types.Message) *string { return each.Body }), " "))
	handles := []types.DeleteMessageBatchRequestEntry{{Id: new("bad"), ReceiptHandle: new("garbage")}}
	for _, message := range messages {
		handles = append(handles, types.DeleteMessageBatchRequestEntry{Id: message.Body, ReceiptHandle: message.ReceiptHandle})
	}
	deleted := must(client.DeleteMessageBatch(ctx, &sqs.DeleteMessageBatchInput{QueueUrl: url, Entries: handles}))
	fmt.Println("batch deleted", sorted(wordsOf(deleted.Successful, func(each types.DeleteMessageBatchResultEntry) *string { return each.Id })))
	for _, each := range deleted.Failed {
		fault := "server"
		if each.SenderFault {
			fault = "sender"
		}
		fmt.Println("batch failed", *each.Id, *each.Code, fault)
	}
}

// Prints nothing unless the error is of type E.
func describe[E smithy.APIError](step string, err error) {
	if refusal, ok := errors.AsType[E](err); ok {
		response, _ := errors.AsType[*awshttp.ResponseError](err)
		fmt.Println(step, refusal.ErrorCode(), response.HTTPStatusCode())
	}
}

func refusals(url *string) {
	must(client.DeleteQueue(ctx, &sqs.DeleteQueueInput{QueueUrl: url}))
	_, err := client.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: new("go-plain")})
	describe[*types.QueueDoesNotExist]("missing", err)
	_, err = clientWith("wrong").ListQueues(ctx, &sqs.ListQueuesInput{})
	describe[smithy.APIError]("wrong secret", err)
}

func main() {
	plain := queues()
	oneMessage(plain)
	fifoBatches()
	refusals(plain)
}
