"""The types that the stand-in serves, and where pulumi-aws departs from the Terraform provider's names.

To serve another type, add a line here. An engine test holds each line against the pulumi-aws SDK.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class AutoName:
    """The input that is filled from the Pulumi name when a program leaves it out."""

    input: str = "name"
    max_length: int = 255
    random_suffix: bool = True
    lower_case: bool = False


@dataclass(frozen=True)
class Served:
    terraform_type: str
    auto_name: AutoName | None = None
    # Terraform path, without indexes -> Pulumi name.
    renames: Mapping[str, str] = field(default_factory=dict)
    # Lists of at most one item that the schema does not mark as such. Pulumi shows them as the item.
    single: frozenset[str] = frozenset()
    defaults: Mapping[str, str] = field(default_factory=dict)
    # Inputs, by their Pulumi names, that take an asset or an archive where Terraform takes a path.
    assets: frozenset[str] = frozenset()


RESOURCES = {
    "aws:autoscaling/group:Group": Served("aws_autoscaling_group", AutoName()),
    "aws:cloudwatch/dashboard:Dashboard": Served("aws_cloudwatch_dashboard"),
    "aws:cloudwatch/eventBus:EventBus": Served("aws_cloudwatch_event_bus", AutoName()),
    "aws:cloudwatch/eventRule:EventRule": Served("aws_cloudwatch_event_rule", AutoName(max_length=64)),
    "aws:cloudwatch/eventTarget:EventTarget": Served("aws_cloudwatch_event_target", AutoName("targetId")),
    "aws:cloudwatch/logGroup:LogGroup": Served("aws_cloudwatch_log_group", AutoName()),
    "aws:cloudwatch/metricAlarm:MetricAlarm": Served(
        "aws_cloudwatch_metric_alarm", AutoName(), renames={"alarm_name": "name"}
    ),
    "aws:cognito/identityPool:IdentityPool": Served("aws_cognito_identity_pool"),
    "aws:dynamodb/table:Table": Served("aws_dynamodb_table", AutoName()),
    "aws:ec2/eip:Eip": Served("aws_eip"),
    "aws:ec2/fleet:Fleet": Served("aws_ec2_fleet"),
    "aws:ec2/internetGateway:InternetGateway": Served("aws_internet_gateway"),
    "aws:ec2/launchTemplate:LaunchTemplate": Served("aws_launch_template", AutoName()),
    "aws:ec2/natGateway:NatGateway": Served("aws_nat_gateway"),
    "aws:ec2/networkInterface:NetworkInterface": Served("aws_network_interface"),
    "aws:ec2/route:Route": Served("aws_route"),
    "aws:ec2/routeTable:RouteTable": Served("aws_route_table"),
    "aws:ec2/routeTableAssociation:RouteTableAssociation": Served("aws_route_table_association"),
    "aws:ec2/securityGroup:SecurityGroup": Served(
        "aws_security_group",
        AutoName(),
        renames={"ingress": "ingress", "egress": "egress"},
        defaults={"description": "Managed by Pulumi"},
    ),
    "aws:ec2/spotDatafeedSubscription:SpotDatafeedSubscription": Served("aws_spot_datafeed_subscription"),
    "aws:ec2/subnet:Subnet": Served("aws_subnet"),
    "aws:ec2/vpc:Vpc": Served("aws_vpc"),
    "aws:ec2/vpcEndpoint:VpcEndpoint": Served("aws_vpc_endpoint"),
    "aws:fis/experimentTemplate:ExperimentTemplate": Served("aws_fis_experiment_template"),
    "aws:iam/instanceProfile:InstanceProfile": Served("aws_iam_instance_profile", AutoName()),
    "aws:iam/policy:Policy": Served("aws_iam_policy", AutoName()),
    "aws:iam/role:Role": Served("aws_iam_role", AutoName(max_length=64)),
    "aws:iam/rolePolicy:RolePolicy": Served("aws_iam_role_policy", AutoName()),
    "aws:iam/rolePolicyAttachment:RolePolicyAttachment": Served("aws_iam_role_policy_attachment"),
    "aws:iam/serviceLinkedRole:ServiceLinkedRole": Served("aws_iam_service_linked_role"),
    "aws:lambda/eventSourceMapping:EventSourceMapping": Served(
        "aws_lambda_event_source_mapping", single=frozenset({"queues"})
    ),
    "aws:lambda/function:Function": Served(
        "aws_lambda_function",
        AutoName(max_length=64),
        renames={"function_name": "name", "filename": "code"},
        assets=frozenset({"code"}),
    ),
    "aws:lambda/functionUrl:FunctionUrl": Served("aws_lambda_function_url"),
    "aws:lambda/invocation:Invocation": Served("aws_lambda_invocation"),
    "aws:lambda/permission:Permission": Served(
        "aws_lambda_permission",
        AutoName("statementId", max_length=100),
        renames={"function_name": "function"},
    ),
    "aws:s3/bucket:Bucket": Served("aws_s3_bucket", AutoName("bucket", max_length=63, lower_case=True)),
    "aws:s3/bucketLifecycleConfiguration:BucketLifecycleConfiguration": Served(
        "aws_s3_bucket_lifecycle_configuration",
        single=frozenset(
            {
                "rule.abort_incomplete_multipart_upload",
                "rule.expiration",
                "rule.filter",
                "rule.filter.and",
                "rule.filter.tag",
                "rule.noncurrent_version_expiration",
            }
        ),
    ),
    "aws:s3/bucketObjectv2:BucketObjectv2": Served(
        "aws_s3_object", AutoName("key", max_length=1024, random_suffix=False), assets=frozenset({"source"})
    ),
    "aws:s3/bucketOwnershipControls:BucketOwnershipControls": Served("aws_s3_bucket_ownership_controls"),
    "aws:s3/bucketPolicy:BucketPolicy": Served("aws_s3_bucket_policy"),
    "aws:s3/bucketPublicAccessBlock:BucketPublicAccessBlock": Served("aws_s3_bucket_public_access_block"),
    "aws:s3/bucketServerSideEncryptionConfiguration:BucketServerSideEncryptionConfiguration": Served(
        "aws_s3_bucket_server_side_encryption_configuration"
    ),
    "aws:secretsmanager/secret:Secret": Served("aws_secretsmanager_secret", AutoName()),
    "aws:secretsmanager/secretVersion:SecretVersion": Served("aws_secretsmanager_secret_version"),
    "aws:sns/topic:Topic": Served("aws_sns_topic", AutoName()),
    "aws:sns/topicPolicy:TopicPolicy": Served("aws_sns_topic_policy"),
    "aws:sns/topicSubscription:TopicSubscription": Served(
        "aws_sns_topic_subscription", renames={"topic_arn": "topic"}
    ),
    "aws:sqs/queue:Queue": Served("aws_sqs_queue", AutoName(max_length=80)),
    "aws:sqs/queuePolicy:QueuePolicy": Served("aws_sqs_queue_policy"),
    "aws:sqs/redriveAllowPolicy:RedriveAllowPolicy": Served("aws_sqs_queue_redrive_allow_policy"),
    "aws:ssm/parameter:Parameter": Served("aws_ssm_parameter", AutoName()),
    "aws:vpc/securityGroupEgressRule:SecurityGroupEgressRule": Served("aws_vpc_security_group_egress_rule"),
    "aws:vpc/securityGroupIngressRule:SecurityGroupIngressRule": Served(
        "aws_vpc_security_group_ingress_rule"
    ),
}

FUNCTIONS = {
    "aws:ec2/getAmi:getAmi": Served("aws_ami"),
    "aws:ec2/getInstanceTypeOfferings:getInstanceTypeOfferings": Served("aws_ec2_instance_type_offerings"),
    "aws:ec2/getSubnet:getSubnet": Served("aws_subnet"),
    "aws:iam/getRoles:getRoles": Served("aws_iam_roles"),
    "aws:index/getAvailabilityZones:getAvailabilityZones": Served("aws_availability_zones"),
    "aws:index/getCallerIdentity:getCallerIdentity": Served("aws_caller_identity"),
    "aws:index/getDefaultTags:getDefaultTags": Served("aws_default_tags"),
    "aws:index/getPartition:getPartition": Served("aws_partition"),
    "aws:index/getRegion:getRegion": Served("aws_region"),
    "aws:ssm/getParameter:getParameter": Served("aws_ssm_parameter"),
}

PROVIDER = Served("aws", single=frozenset({"default_tags", "ignore_tags"}))
