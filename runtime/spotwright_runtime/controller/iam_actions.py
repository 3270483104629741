"""The IAM actions that the controller's role needs."""

CALLS = (
    "autoscaling:DescribeAutoScalingGroups",
    "autoscaling:DescribeScalingActivities",
    "autoscaling:ResumeProcesses",
    "autoscaling:SetDesiredCapacity",
    "autoscaling:TerminateInstanceInAutoScalingGroup",
    "autoscaling:UpdateAutoScalingGroup",
    "ec2:DescribeFleetHistory",
    "ec2:DescribeFleets",
    "ec2:DescribeInstances",
    "ec2:DescribeSubnets",
    "ec2:GetSpotPlacementScores",
    "ec2:ModifyFleet",
    "ec2:TerminateInstances",
    "s3:DeleteObject",
    "s3:GetObject",
    "s3:ListBucket",
    "s3:PutObject",
    "sqs:GetQueueAttributes",
)

BEST_ZONE_CALLS = ("autoscaling:UpdateAutoScalingGroup", "ec2:DescribeSubnets", "ec2:GetSpotPlacementScores")
"""Those that only a pool with `zones: best` makes."""

READS = ("control/", "dask/", "deadlines/", "events/", "hosts/")
WRITES = ("control/", "events/")
DELETES = ("control/", "deadlines/", "hosts/")
LISTS = ("tasks/",)
"""Prefixes in the pool's store. Under `LISTS` it sees names and sizes, and no content."""
