// Package scenarios uses a broker through RocketMQ's stock Go client. The launcher runs it.
package scenarios
